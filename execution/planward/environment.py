"""URLs that a platform keeps in variables of its own, such as REDIS_URL."""

import os
import re

from planward.contracts.errors import PlanwardError


def expand_url(url: str, setting: str) -> str:
    """`env:NAME` is the URL in that variable, and `env:NAME?a=b` sets options on it. Any other URL is itself."""
    if not url.startswith("env:"):
        return url
    name, _, options = url.strip().removeprefix("env:").partition("?")
    if not re.fullmatch(r"[A-Za-z_]\w*", name):  # it may be a URL with a password, so it is not shown
        raise PlanwardError("invalid_config", f"{setting} must have a variable's name after env:, as in env:MY_URL.")
    if not (found := os.environ.get(name, "").strip()):
        raise PlanwardError("invalid_config", f"{setting} names the variable {name}, which is not set.")
    base, _, given = found.partition("?")
    replaced = {pair.partition("=")[0] for pair in options.split("&")}
    kept = (pair for pair in given.split("&") if pair.partition("=")[0] not in replaced)
    return f"{base}?{'&'.join(filter(None, (*kept, options)))}".removesuffix("?")
