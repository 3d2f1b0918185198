"""Finding a page's items and the page after it. Whatever is unclear is a ValueError, and never the end of the list."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, Self

import httpx2
from pydantic import Field, StrictInt, field_validator, model_validator

import planward
from planward.payloads import count_of_pages, signs_of_more
from planward_adapters.http.addresses import same_origin
from planward_adapters.http.replies import REPLY_NAMES, Reply
from planward_adapters.settings import condition_on

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_LINK = re.compile(rf'<([^<>]*)>((?:{_QUOTED}|[^<"])*)')
_LINK_PARAMETER = re.compile(rf";\s*([\w*-]+)\s*=\s*({_QUOTED}|[^\s;,]*)")
_HEADER_PREFIX = re.compile(r"^x-(ms-|wp-|pagination-)?")


class Paginate(planward.Options):
    items: str = "${body}"
    cursor: str | None = None
    arg: str | None = None
    next: str | None = None
    more: Annotated[str, condition_on(*REPLY_NAMES)] | None = None
    offset: str | None = None
    page: str | None = None
    start: Annotated[StrictInt, Field(ge=0)] | None = None
    total: str | None = None
    max_pages: Annotated[StrictInt, Field(ge=1)] = 20

    @field_validator("items", "cursor", "next", "total")
    @classmethod
    def _reads_the_page(cls, text: str) -> str:
        if not planward.Template(text, *REPLY_NAMES, "last").references:
            raise ValueError("Write a reference to the page, like ${body.data}.")
        return text

    @model_validator(mode="after")
    def _is_one_way(self) -> Self:
        if sum(map(bool, (self.cursor, self.next, self.offset, self.page))) > 1:
            raise ValueError("Give one of `cursor`, `next`, `offset` and `page`, or none to follow the Link header.")
        if bool(self.cursor) != bool(self.arg):
            raise ValueError("Give `cursor` and `arg` together.")
        if self.more and not (self.cursor or self.next):
            raise ValueError("`more` goes with `cursor` or `next`.")
        if not self.counter and (self.total or self.start is not None):
            raise ValueError("`start` and `total` go with `offset` or `page`.")
        if self.page and self.start is None:  # a wrong guess would skip the first page
            raise ValueError("Give `start`, the number of the service's first page: 0 or 1.")
        planward.Template([self.items, self.total], *REPLY_NAMES)
        return self

    @property
    def counter(self) -> str | None:
        return self.offset or self.page

    @property
    def argument(self) -> str | None:
        """The one that says which page is wanted."""
        return self.arg or self.counter

    def items_of(self, page: Reply) -> list[Any]:
        items = planward.Template(self.items, *REPLY_NAMES).fill(page.values)
        if not isinstance(items, list):
            raise ValueError(f"Its `items`, {self.items}, is not a list.")
        return items

    def after(self, page: Reply, count: int, for_a_lookup: bool) -> Any:
        """The next page's cursor or URL, or None on the last page. `count` is the number of items so far."""
        onward = self._cursor_after(page) if self.cursor or self.next else link_after(page)
        if onward is None:
            self._check_last(page, count, for_a_lookup)
        return _next_url(page, onward) if self.next and onward is not None else onward

    def _cursor_after(self, page: Reply) -> Any:
        if self.more and not planward.Condition(self.more, *REPLY_NAMES).holds(page.values):
            return None
        items = self.items_of(page)
        values = page.values | ({"last": items[-1]} if items else {})
        cursor = planward.Template(self.cursor or self.next, *REPLY_NAMES, "last").fill(values)
        if cursor not in (None, ""):
            return cursor
        if self.more:
            raise ValueError(f"Its `more` is true, and its `{'cursor' if self.cursor else 'next'}` is empty.")
        return None

    def _check_last(self, page: Reply, count: int, for_a_lookup: bool) -> None:
        """Refuse a last page that says there is more, in some way that these settings do not follow."""
        signs = {*signs_of_more(page.body, count), *signs_of_more(paging_headers(page), count)}
        if self.more:  # which is how an operator says that the last page still has a cursor
            signs &= {"flag"}
        elif (self.cursor or self.next) and link_after(page):
            signs.add("cursor")
        if "flag" in signs or "cursor" in signs or (signs and for_a_lookup):
            raise ValueError("It says that there is more, and `paginate` finds no next page. Check its settings.")


class Counted:
    """One reading of a list by offset or page number.

    A short page does not end it, since a service may give fewer items than were asked for.
    """

    def __init__(self, paginate: Paginate) -> None:
        self._paginate, self._place = paginate, paginate.start or 0
        self._pages: dict[int, list[str]] = {}
        self._ids: set[str] = set()
        self._count, self._total, self._last_page = 0, -1, 0

    def after(self, page: Reply) -> int | None:
        """The next page's offset or number, or None on the last page."""
        items = self._paginate.items_of(page)
        marks, ids = list(map(_mark, items)), {_mark(item) for item in items if _has_an_id(item)}
        if marks in self._pages.values() or ids & self._ids:
            raise ValueError(f"It repeats items. The service ignores {self._paginate.counter}, or the list has moved.")
        self._ids |= ids
        self._count += len(items)
        self._last_page = max(self._last_page, count_of_pages(page.body), count_of_pages(paging_headers(page)))
        if items:
            self._total = self._total_of(page)
        else:
            with suppress(ValueError):  # past the end, a service may give no total, or 0
                self._total = max(self._total, self._total_of(page))
        if not items or self._count == self._total:
            self._check_last(page, is_empty=not items)
            return None
        self._pages[self._place] = marks
        self._place += len(items) if self._paginate.offset else 1
        return self._place

    def check_unmoved(self, read: Callable[[dict[str, Any]], Reply]) -> None:
        """When an item is removed from a page that has been read, another slips onto it unseen."""
        for place, marks in self._pages.items():
            if list(map(_mark, self._paginate.items_of(read({str(self._paginate.counter): place})))) != marks:
                raise ValueError("The list changed while it was read.")

    def _total_of(self, page: Reply) -> int:
        if self._paginate.total is None:
            return -1
        total = str(planward.Template(self._paginate.total, *REPLY_NAMES).fill(page.values))
        if not total.isdecimal():
            raise ValueError(f"Its `total`, {self._paginate.total}, is not a whole number.")
        return int(total)

    def _check_last(self, page: Reply, is_empty: bool) -> None:
        signs = {*signs_of_more(page.body, self._count), *signs_of_more(paging_headers(page), self._count)}
        if len(self._pages) + (self._paginate.start or 1) < self._last_page:
            signs.add("hint")
        if self._count < self._total or (signs if is_empty else signs - {"hint"}) or link_after(page):
            raise ValueError(f"The list ends after {self._count:,} items, and the service says that there are more.")


def _has_an_id(item: Any) -> bool:
    return isinstance(item, dict) and item.get("id") is not None


def _mark(item: Any) -> str:
    """What tells an item from the others. Its other fields may differ from one request to the next."""
    return json.dumps(item["id"] if _has_an_id(item) else item, sort_keys=True)


def paging_headers(page: Reply) -> dict[str, str]:
    """Under the names that a body would give them: X-Total-Count as total-count."""
    headers = {_HEADER_PREFIX.sub("", name): value for name, value in page.response.headers.items()}
    if "content-range" in headers and not headers["content-range"].startswith("bytes"):
        headers["total"] = headers["content-range"].rpartition("/")[2]
    return headers


def link_after(page: Reply) -> httpx2.URL | None:
    # The library's parser loses a link that has a semicolon or two relations, which would end the list early.
    header = page.response.headers.get("Link", "")
    if _LINK.sub("", header).strip(", "):
        raise ValueError("Its Link header is malformed.")
    for address, parameters in _LINK.findall(header):
        named = {name.lower(): value for name, value in _LINK_PARAMETER.findall(parameters)}
        if "next" in named.get("rel", "").strip("\"'").lower().split():
            return _next_url(page, address)
    return None


def _next_url(page: Reply, address: Any) -> httpx2.URL:
    try:
        url = page.response.url.join(address)
    except (httpx2.InvalidURL, TypeError):
        raise ValueError("Its link to the next page is not a URL.") from None
    if not same_origin(url, page.response.url):
        raise ValueError("Its link to the next page leaves the service's scheme, host and port.")
    return url
