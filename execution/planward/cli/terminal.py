"""Printing. Text from plans and tools is never taken for markup or for a terminal's control codes."""

import json
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from pydantic import BaseModel


COLOURS = {
    "success": "green",
    "failed": "red",
    "ok": "green",
    "warning": "yellow",
    "broken": "red",
    "escalated": "yellow",
    "held": "yellow",
    "running": "cyan",
    "waiting": "cyan",
    "rolled_back": "magenta",
}
# Besides the control codes: what breaks a line, reorders it, or hides text in it.
_CONTROL = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\ud800-\udfff\U000e0000-\U000e007f]"
)
_PROGRESS_FROM = 1000

T = TypeVar("T")


def plain(text: object) -> str:
    """One line, with control characters spelled out, and no callback's secret."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), _without_callbacks(str(text)))


def _without_callbacks(text: str, mask: str = "•••") -> str:
    if "pw" not in text:
        return text
    from planward.contracts.callbacks import hidden_in  # which `--help` can do without

    return hidden_in(text, mask)


def _writable(text: str) -> str:
    """With escapes for what the terminal's encoding lacks. In place of ASCII, click writes UTF-8."""
    encoding = sys.stdout.encoding or "ascii"
    return text if encoding in ("ascii", "utf-8") else text.encode(encoding, "backslashreplace").decode(encoding)


def brief(value: Any, limit: int | None = 100) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if limit is None or len(text) <= limit else f"{text[: limit - 1]}…"


def clock(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def command(*words: str) -> str:
    """A command that can be pasted into a shell."""
    return " ".join(map(_shell_word, ["planward", *words]))


def _shell_word(word: str) -> str:
    if not _CONTROL.search(word):
        return shlex.quote(word)
    spelled = (chr(byte) if 32 <= byte < 127 and byte not in b"\\'" else f"\\{byte:03o}" for byte in word.encode())
    return f"$'{''.join(spelled)}'"


def with_progress(plans: Sequence[T], done: str) -> Iterator[T]:
    """Yield each, and if there are many, report every tenth of the way. Lines suit a log and a terminal alike."""
    for number, plan in enumerate(plans, 1):
        yield plan
        if len(plans) >= _PROGRESS_FROM and number * 10 // len(plans) > (number - 1) * 10 // len(plans):
            note(f"{done} {number:,} of {len(plans):,} plans.")


def say(text: str = "", colour: str | None = None, *, err: bool = False) -> None:
    click.secho(_writable(plain(text)), fg=colour, err=err)


def note(text: str = "", colour: str | None = None) -> None:
    """Progress and errors, which go to stderr."""
    for line in text.split("\n"):
        say(line, colour, err=True)


def emit(record: "BaseModel | dict[str, Any]") -> None:
    """One line of JSON, written out before this returns."""
    data = record if isinstance(record, dict) else record.model_dump(mode="json")
    sys.stdout.write(_without_callbacks(json.dumps(data), r"\u2022" * 3) + "\n")
    sys.stdout.flush()


def table(header: Sequence[str], rows: Iterable[Sequence[object]], *, err: bool = False, optional: str = "") -> None:
    """Aligned columns, a row to a line, so that it can be searched and cut. An empty `optional` one is left out."""
    cells = [[_writable(plain("" if cell is None else cell)) for cell in row] for row in rows]
    if optional and not any(row[header.index(optional)] for row in cells):
        header, *cells = (
            [cell for name, cell in zip(header, row, strict=True) if name != optional] for row in (header, *cells)
        )
    widths = [max(map(len, column)) for column in zip(*([header] if header else []), *cells, strict=True)]
    if header:
        click.secho("  ".join(map(str.ljust, header, widths)).rstrip(), bold=True, err=err)
    for row in cells:
        padded = [*map(str.ljust, row[:-1], widths), row[-1]]
        styled = (
            click.style(text, fg=COLOURS[cell]) if cell in COLOURS else text
            for cell, text in zip(row, padded, strict=True)
        )
        click.echo("  ".join(styled).rstrip(), err=err)
