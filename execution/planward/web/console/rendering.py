"""Templates, their filters, pagination and every page's headers. All that a template prints is escaped."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import accumulate, islice
from typing import Any, Generic, TypeVar
from urllib.parse import urlencode

import jinja2
from fastapi.responses import HTMLResponse
from markupsafe import Markup, escape

from planward import text
from planward.contracts.callbacks import hidden_in
from planward.contracts.durations import spell_duration
from planward.contracts.errors import Location, spell
from planward.contracts.files import File, files_in
from planward.contracts.segments import escalation_url, segment
from planward.contracts.values import Json
from planward.ids import short_id
from planward.machine.escalations import action_named
from planward.text import counted
from planward.web.prefix import with_prefixed_links

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}

_LOCAL = re.compile(r"/(?!/)[\w\-.~/%?&=+]*", re.ASCII)
_AMOUNT = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30})?")
_UNUSUAL = re.compile(r"[^\t\n -~]")
_UNSEEN = {"Cc", "Cf", "Cs", "Cn", "Zl", "Zp"}
# Fillers and variation selectors, which Unicode files as letters and marks though they draw nothing.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\ufe00-\ufe0e\uffa0\U000e0100-\U000e01ef]")
_JOINED = re.compile("[\u0620-\u065f\u066e-\u06d5\u0900-\u0dff\u2190-\u2bff\ufe0f\U0001f300-\U0001faff]{2}")
T = TypeVar("T")

SIZE = 50


def visible(text: str) -> str:
    """A reviewer approves what they read, so what hides or reorders text is spelled out, as JSON would escape it."""

    def spell(found: re.Match[str]) -> str:
        if (unicodedata.category(found[0]) not in _UNSEEN and not _BLANK.match(found[0])) or _joins(found):
            return found[0]
        return "\\u007f" if found[0] == "\x7f" else json.dumps(found[0])[1:-1]

    return _UNUSUAL.sub(spell, text)


def _joins(found: re.Match[str]) -> bool:
    """Persian, Indic scripts and emoji are spelled with joiners. Next to Latin letters or digits, one only hides."""
    around = found.string[max(found.start() - 1, 0) : found.end() + 1 : 2]
    return found[0] in "\u200c\u200d" and bool(_JOINED.fullmatch(around))


def as_typed(text: str | None) -> Markup:
    """For a form's field, which must send back what was typed, and not what `visible` would make of it."""
    return Markup(escape(text or "").encode("ascii", "xmlcharrefreplace").decode())


def pretty(data: Json) -> str:
    return json.dumps(data, ensure_ascii=False, indent=2)


def inline(data: Json) -> str:
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


def brief(data: Json, limit: int = 100) -> str:
    text = hidden_in(inline(data))  # no mask knows of a dead letter, or of a warning that quotes the plan
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def gist(args: Json, limit: int = 200) -> str:
    """A call's arguments in little room. Long values are shortened and come last, so that they hide no amount."""
    if not isinstance(args, dict) or len(inline(args)) <= limit:
        return brief(args, limit)
    values = [(spell(at), value, hidden_in(json.dumps(value, ensure_ascii=False))) for at, value in _leaves(args, ())]
    values.sort(key=lambda one: (not _AMOUNT.fullmatch(str(one[1])), one[0].count("["), len(one[2])))
    parts = [
        f"{short_id(path, 40)}: {text if _AMOUNT.fullmatch(str(value)) else short_id(text, 40)}"
        for path, value, text in values
    ]
    shown = max(1, sum(length <= limit for length in accumulate(len(part) + 2 for part in parts)))
    return ", ".join(parts[:shown]) + (f", and {len(parts) - shown:,} more" if parts[shown:] else "")


def _leaves(value: Json, at: Location) -> Iterator[tuple[Location, Json]]:
    if value and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*at, key))
    else:
        yield at, value


def link(path: str, **query: object) -> str:
    """With those parameters that have a value."""
    given = urlencode({name: value for name, value in query.items() if value})
    return f"{path}?{given}" if given else path


def local(url: str) -> str:
    """The URL if it is one of this console's pages, or else the inbox."""
    climbs = ".." in url.lower().replace("%2e", ".").partition("?")[0].split("/")  # out of the prefix
    return url if _LOCAL.fullmatch(url) and not climbs else "/"


def plan_url(plan_id: str) -> str:
    return f"/plans/{segment(plan_id)}"


def downloads(data: Json, plan_id: str | None) -> dict[str, File]:
    """The first files in data that is masked already, by their URLs."""
    files = islice(files_in(data), SIZE if plan_id else 0)
    return {link(f"{plan_url(plan_id or '')}/files/{segment(file.digest)}", name=file.name): file for file in files}


def clock(moment: datetime | float) -> Markup:
    return Markup('<time datetime="{0:%Y-%m-%dT%H:%M:%SZ}">{0:%Y-%m-%d %H:%M:%S} UTC</time>').format(_utc(moment))


def ago(moment: datetime | float) -> Markup:
    """Like `5 min ago` or `in 2 h`, with the exact time on hovering."""
    seconds = (datetime.now(UTC) - _utc(moment)).total_seconds()
    text = "in under a minute" if seconds < -2 else "just now"
    for unit, length in (("min", 60), ("h", 3600), ("d", 86400)):
        if abs(seconds) >= length:
            text = ("{} ago" if seconds > 0 else "in {}").format(f"{int(abs(seconds) // length)} {unit}")
    shape = Markup('<time datetime="{0:%Y-%m-%dT%H:%M:%SZ}" title="{0:%Y-%m-%d %H:%M:%S} UTC">{1}</time>')
    return shape.format(_utc(moment), text)


def badge(status: str) -> Markup:
    """A status, a reason, an outcome or an effect class, in its colour."""
    return Markup('<span class="badge" data-status="{0}">{1}</span>').format(
        visible(status), visible(status).replace("_", " ")
    )


def page(template: str, status: int, context: dict[str, Any], prefix: str) -> HTMLResponse:
    return HTMLResponse(with_prefixed_links(templates.get_template(template).render(context), prefix), status, HEADERS)


def _utc(moment: datetime | float) -> datetime:
    return moment.astimezone(UTC) if isinstance(moment, datetime) else datetime.fromtimestamp(moment, UTC)


def _printed(value: object) -> object:
    if isinstance(value, Markup):
        return Markup(visible(value))
    return "" if value is None else visible(str(value))


templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    finalize=_printed,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters |= {
    show.__name__: show for show in (ago, badge, brief, escalation_url, clock, counted, inline, plan_url, pretty)
}
templates.filters |= {"duration": spell_duration, "short_id": short_id, "gist": gist}
templates.filters |= {"as_typed": as_typed, "downloads": downloads}
templates.globals |= {"link": link, "text": text, "action_named": action_named}


@dataclass(frozen=True)
class Pagination(Generic[T]):
    """`first` counts from 1."""

    items: Sequence[T]
    number: int
    last_number: int
    first: int
    total: int


def paginate(items: Sequence[T], number: int) -> Pagination[T]:
    """An out-of-range number gives the nearest page, since a live list can shrink between requests."""
    last = max(1, -(-len(items) // SIZE))
    number = max(1, min(number, last))
    return Pagination(items[(number - 1) * SIZE : number * SIZE], number, last, (number - 1) * SIZE + 1, len(items))
