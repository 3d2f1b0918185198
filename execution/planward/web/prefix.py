"""Serving under the path of `public_url`, such as /apps/planward.

Routes, templates and redirects are all written as if the server were at the root. The prefix is taken off each request
that still has it, and put on each `Location` header and each link of a page on the way out.
"""

import re
from urllib.parse import quote, urlsplit

from fastapi import Request

# Only a template can write this, since a quotation mark in anybody's text is escaped.
_LINK = re.compile(r'\s(?:href|src|action|formaction)="(?=/(?![/>]))')


def prefix_in(public_url: str | None) -> str:
    """Percent-encoded, with no slash at its end. Empty for the root."""
    path = urlsplit(public_url).path.strip("/") if public_url and "${env." not in public_url else ""
    return path and "/" + quote(path, safe="/%@:+=,")


def prefix_of(request: Request) -> str:
    prefix: str = request.state.prefix
    return prefix


def without_prefix(path: str, prefix: str) -> str:
    return path.removeprefix(prefix) or "/" if f"{path}/".startswith(f"{prefix}/") else path


def with_prefixed_links(html: str, prefix: str) -> str:
    return _LINK.sub(lambda found: found[0] + prefix, html) if prefix else html
