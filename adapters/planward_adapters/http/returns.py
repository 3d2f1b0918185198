"""A tool's `returns`: an output that is made from a reply's status, headers and body."""

import re
from contextlib import suppress
from typing import Annotated, Any

import httpx2
from pydantic import AfterValidator

import planward
from planward.payloads import UnusableReply, found_nothing, is_blank, says_more
from planward_adapters.http.replies import REPLY_NAMES, HttpError, Reply, is_evidence

_SECRET_HEADER = re.compile(r"cookie|auth(?!or(?!iz))|token|secret|passw|credential|session|jwt|api.?key")
_PAGING_HEADER = re.compile(r"(page|next|continuation)-?token$")


def _names_safe_headers(template: Any) -> Any:
    for root, *path in planward.Template(template, *REPLY_NAMES).references:
        if root != "headers":
            continue
        if not path:
            raise ValueError("All of ${headers} would store cookies too. Name one, like ${headers.location}.")
        if (name := str(path[0])) != name.lower():
            raise ValueError(f"Write the header {name} in lower case.")
        if _SECRET_HEADER.search(_PAGING_HEADER.sub("", name)):
            raise ValueError(f"The header {name} may hold a credential, and an output is stored. Use a Python tool.")
    return template


Returns = Annotated[Any, AfterValidator(_names_safe_headers)]


def filled(what: str, template: Any, reply: Reply, body: Any, ctx: planward.ToolContext) -> Any:
    """`body` is the reply's, or the items of all its pages."""
    values = reply.values | {"body": body}
    values["headers"] = {
        name: _from_the_root(value, reply) if name.endswith("location") else value
        for name, value in values["headers"].items()
    }
    try:
        output = planward.Template(template, *REPLY_NAMES).fill(values)
    except ValueError as error:
        raise UnusableReply(f"{what} succeeded with {reply.status}, but `returns` cannot be filled: {error}") from None
    # The gate sees only the output, so that must not hide what the gate would have noticed in the body.
    if ctx.purpose == "lookup" and says_more(body):
        raise HttpError(f"{what} gave only a part of its list. Give it `paginate`, or ask for less.")
    hides_no_list = (body == {} or found_nothing(body)) and not found_nothing(output)
    hides_no_object = ctx.purpose == "lookup" and is_blank(body) and not is_blank(output)
    if hides_no_object or (hides_no_list and is_evidence(ctx)):
        raise HttpError(f"{what} found nothing, which `returns` hides. Return just the object or the list.")
    return output


def _from_the_root(location: str, reply: Reply) -> str:
    """A location like `jobs/7` has a meaning only beside the request, which a later step does not have."""
    with suppress(httpx2.InvalidURL):
        if location and not location.startswith("/") and not httpx2.URL(location).scheme:
            return reply.response.url.copy_with(query=None).join(location).raw_path.decode()
    return location
