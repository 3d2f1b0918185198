"""The URLs that an operator configures, and the check that keeps a call on one of them."""

import re
from contextlib import suppress
from typing import Annotated
from urllib.parse import unquote

import httpx2
from pydantic import AfterValidator

from planward_adapters.settings import is_unset


def same_origin(one: httpx2.URL, other: httpx2.URL) -> bool:
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


def under(root: httpx2.URL, address: str) -> httpx2.URL:
    """A URL that a plan gives. It must be on the root's origin, and at or below its path."""
    url = root.join(address)
    if not same_origin(url, root):
        raise ValueError("The URL leaves the service's scheme, host and port.")
    path, top = (one.raw_path.decode().partition("?")[0].rstrip("/") + "/" for one in (url, root))
    # Servers and proxies resolve dot segments even when they are escaped, some of them twice.
    if not path.startswith(top) or re.search(r"[/\\]\.\.[/\\;]", unquote(unquote(path))):
        raise ValueError(f"The URL is not under {top}.")
    return url


def checked_url(url: str) -> str:
    if not re.fullmatch(r"https?://[^/\s?#]+(/[^\s?#]*)?", url):
        raise ValueError("It must start with http:// or https://, and have no query.")
    with suppress(httpx2.InvalidURL, ValueError):  # their messages may quote a password
        parsed = httpx2.URL(url)
        if parsed.host and 0 <= (parsed.port or 0) < 2**16:
            return url
    raise ValueError("Its host or its port is not valid.")


Url = Annotated[str, AfterValidator(lambda url: url.strip() if is_unset(url) else checked_url(url.strip()))]
