"""Finding a page's items and the page after it. Whatever is unclear is a ValueError, and never the end of the list."""

import re
from typing import Annotated, Any, Self

import httpx2
from pydantic import Field, StrictInt, field_validator, model_validator

import planward
from planward.payloads import signs_of_more
from planward_adapters.http.addresses import same_origin
from planward_adapters.http.replies import REPLY_NAMES, Reply

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_LINK = re.compile(rf'<([^<>]*)>((?:{_QUOTED}|[^<"])*)')
_LINK_PARAMETER = re.compile(rf";\s*([\w*-]+)\s*=\s*({_QUOTED}|[^\s;,]*)")
_HEADER_PREFIX = re.compile(r"^x-(ms-|wp-|pagination-)?")


class Paginate(planward.Options):
    items: str = "${body}"
    cursor: str | None = None
    arg: str | None = None
    more: str | None = None
    max_pages: Annotated[StrictInt, Field(ge=1)] = 20

    @field_validator("items", "cursor")
    @classmethod
    def _reads_the_page(cls, text: str) -> str:
        if not planward.Template(text, *REPLY_NAMES, "last").references:
            raise ValueError("Write a reference to the page, like ${body.data}.")
        return text

    @field_validator("more")
    @classmethod
    def _is_a_condition(cls, text: str) -> str:
        planward.Condition(text, *REPLY_NAMES)
        return text

    @model_validator(mode="after")
    def _is_one_way(self) -> Self:
        if bool(self.cursor) != bool(self.arg) or (self.more and not self.cursor):
            raise ValueError("Give `cursor` and `arg` together. To follow the Link header give neither, and no `more`.")
        planward.Template(self.items, *REPLY_NAMES)
        return self

    def items_of(self, page: Reply) -> list[Any]:
        items = planward.Template(self.items, *REPLY_NAMES).fill(page.values)
        if not isinstance(items, list):
            raise ValueError(f"Its `items`, {self.items}, is not a list.")
        return items

    def cursor_after(self, page: Reply) -> Any:
        """None on the last page."""
        if self.more and not planward.Condition(self.more, *REPLY_NAMES).holds(page.values):
            return None
        items = self.items_of(page)
        values = page.values | ({"last": items[-1]} if items else {})
        cursor = planward.Template(self.cursor, *REPLY_NAMES, "last").fill(values)
        if cursor not in (None, ""):
            return cursor
        if self.more:
            raise ValueError("Its `more` is true, and its `cursor` is empty.")
        return None

    def check_last(self, page: Reply, count: int, for_a_lookup: bool) -> None:
        """Refuse a last page that says there is more, in some way that these settings do not follow."""
        signs = {*signs_of_more(page.body, count), *signs_of_more(paging_headers(page), count)}
        if self.more:  # which is how an operator says that the last page still has a cursor
            signs &= {"flag"}
        elif self.cursor and link_after(page):
            signs.add("cursor")
        if "flag" in signs or "cursor" in signs or (signs and for_a_lookup):
            raise ValueError("It says that there is more, and `paginate` finds no next page. Set `cursor` and `arg`.")


def paging_headers(page: Reply) -> dict[str, str]:
    """Under the names that a body would give them: X-Total-Count as total-count."""
    headers = {_HEADER_PREFIX.sub("", name): value for name, value in page.response.headers.items()}
    if "content-range" in headers and not headers["content-range"].startswith("bytes"):
        headers["total"] = headers["content-range"].rpartition("/")[2]
    return headers


def link_after(page: Reply) -> httpx2.URL | None:
    # The library's parser loses a link that has a semicolon or two relations, which would end the list early.
    header, here = page.response.headers.get("Link", ""), page.response.url
    if _LINK.sub("", header).strip(", "):
        raise ValueError("Its Link header is malformed.")
    for address, parameters in _LINK.findall(header):
        named = {name.lower(): value for name, value in _LINK_PARAMETER.findall(parameters)}
        if "next" in named.get("rel", "").strip("\"'").lower().split():
            try:
                url = here.join(address)
            except httpx2.InvalidURL:
                raise ValueError("Its link to the next page is not a URL.") from None
            if not same_origin(url, here):
                raise ValueError("Its link to the next page leaves the service's scheme, host and port.")
            return url
    return None
