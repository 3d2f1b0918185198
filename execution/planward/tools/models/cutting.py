"""Shortening data for a model. What is left is still JSON, has its short fields whole, and says what is missing."""

from contextlib import suppress

from planward.contracts.references import as_text
from planward.contracts.values import Json, encode, json_problems
from planward.payloads import parse_reply
from planward.text import counted

_SHORT = 100  # characters. Text up to this long may be an id or an amount, so it is shown whole or not at all.
_MARK = 36  # room for saying what was cut


def cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}[cut: {len(text) - limit} more characters]"


def shorten(data: Json, limit: int) -> str:
    if len(text := as_text(data)) <= limit:
        return text
    inside = _structure_in(data) if isinstance(data, str) else data
    return encode(_fit(inside, limit)) if isinstance(inside, dict | list) else cut(text, limit)


def _fit(value: Json, room: int) -> Json:
    if _size(value) <= room:
        return value
    if isinstance(value, dict):
        return _fit_object(value, room)
    if isinstance(value, list):
        return _fit_list(value, room)
    return _fit_text(value, room) if isinstance(value, str) else value


def _fit_object(fields: dict[str, Json], room: int) -> Json:
    """Every field in its briefest form, or as many as fit, the smallest first."""
    least = _outline(fields)
    if _size(least) > room:
        kept, used = set(), _MARK
        for name in sorted(least, key=lambda name: (least[name] is not fields[name], _size({name: least[name]}))):
            if (size := _size({name: least[name]}) - 1) + used <= room:
                kept.add(name)
                used += size
        mark = {"[cut]": counted(len(fields) - len(kept), "more field")}
        return {name: item for name, item in least.items() if name in kept} | mark
    return dict(zip(least, _grow(list(fields.values()), list(least.values()), room - _size(least)), strict=True))


def _fit_list(items: list[Json], room: int) -> Json:
    """As many of the first items as fit with their short fields."""
    least: list[Json] = []
    used = 1
    for item in items:
        brief = _outline(item) if isinstance(item, dict) else _briefest(item)
        if used + _size(brief) + 1 + _MARK * (len(least) + 1 < len(items)) > room:
            break
        least.append(brief)
        used += _size(brief) + 1
    least = least or [_briefest(item) for item in items[:1]]
    mark = [f"[cut: {counted(more, 'more item')}]"] if (more := len(items) - len(least)) else []
    return [*_grow(items[: len(least)], least, room - _size([*least, *mark])), *mark]


def _grow(whole: list[Json], least: list[Json], spare: int) -> list[Json]:
    """Share out the spare room. Those that need little take it first, and leave the rest to the others."""
    shown = list(least)
    needs = sorted((_size(item) - _size(least[n]), n) for n, item in enumerate(whole) if item is not least[n])
    for position, (_, n) in enumerate(needs):
        room = _size(least[n]) + spare // (len(needs) - position)
        if _size(fitted := _fit(whole[n], room)) <= room:
            shown[n], spare = fitted, spare - _size(fitted) + _size(least[n])
    return shown


def _fit_text(text: str, room: int) -> str:
    """Many tools give JSON as text. Of other long text the beginning is shown."""
    inside, limit = _structure_in(text), room - 2
    while len(text) > _SHORT and limit > 2 * _MARK:
        shown = cut(text, limit - _MARK) if inside is None else encode(_fit(inside, limit))
        if (excess := _size(shown) - room) <= 0:  # its escapes take room too
            return shown
        limit -= max(1, min(excess, limit // 4))
    return _mark_for(text)


def _outline(fields: dict[str, Json]) -> dict[str, Json]:
    return {name: _briefest(item) for name, item in fields.items()}


def _briefest(value: Json) -> Json:
    if not isinstance(value, dict | list) and not (isinstance(value, str) and len(value) > _SHORT):
        return value
    return mark if _size(mark := _mark_for(value)) < _size(value) else value


def _mark_for(value: Json) -> str:
    noun = "field" if isinstance(value, dict) else "item" if isinstance(value, list) else "character"
    return f"[cut: {counted(len(value), noun)}]"


def _structure_in(text: str) -> Json:
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return None if any(json_problems(data := parse_reply(text))) else data
    return None


def _size(value: Json) -> int:
    return len(encode(value))
