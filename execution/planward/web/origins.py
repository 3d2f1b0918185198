"""Whether a browser sends a request for another site's page."""

from fastapi import Request


def is_from_another_site(request: Request) -> bool:
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site:  # a proxy may rewrite Host, so prefer this. Browsers omit it over plain HTTP.
        return site != "same-origin"
    return bool(origin and origin.partition("://")[2] != request.headers.get("host"))
