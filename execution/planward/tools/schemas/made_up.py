"""Finding what a validator has made up, such as an id or a salt, by comparing two readings of the same arguments.

What is found is journaled. A later reading goes by that, since a clock may tick between one pair and not another, and a
call must have the same key on every attempt.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, repeat

from planward.contracts.equality import PRIVATE, are_equal, with_private
from planward.contracts.errors import Location
from planward.contracts.references import BadReference, Reference
from planward.contracts.values import Json
from planward.tools.schemas.instances import Object

_MADE_UP = "made up"  # among the private values of the outermost object: the places that were found
_A_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.+Z-]+)?|[12]\d{9}(\d{3})?(\.\d+)?")  # ISO 8601, or Unix time


def split(journaled: Json) -> tuple[Json, list[Location]]:
    """An earlier reading's values, and the places where they were made up."""
    if not (isinstance(journaled, dict) and _MADE_UP in journaled.get(PRIVATE, ())):
        return journaled, []
    values, private = dict(journaled), dict(journaled[PRIVATE])
    places = private.pop(_MADE_UP)
    del values[PRIVATE]
    return values | ({PRIVATE: private} if private else {}), list(map(tuple, places))


def mark(value: Json, again: Json, earlier: Json, known: list[Location], legacy: bool) -> None:
    """Make what was given count in place of what was made up, and keep the private values that need journaling."""
    _keep_private(value, again, earlier, legacy)
    places = [*known, *(at for at in _differences(value, again) if at not in known and not _has(earlier, at))]
    if places and isinstance(value, Object):
        _discount(value, places, None)
        value.private[_MADE_UP] = list(map(list, places))


def _has(value: Json, at: Location) -> bool:
    with suppress(BadReference):
        Reference(at).read(value)
        return value is not None
    return False


def _differences(value: Json, again: Json, at: Location = ()) -> Iterator[Location]:
    if isinstance(value, Object) and isinstance(again, Object):
        for name, item in value.counted.items():
            yield from _differences(item, again.counted.get(name), (*at, name))
    elif isinstance(value, list) and isinstance(again, list) and len(value) == len(again):
        for index, item in enumerate(value):
            yield from _differences(item, again[index], (*at, index))
    elif not are_equal(value, again):
        yield at


def _discount(value: Json, places: list[Location], given: Json) -> Json:
    """What counts of a value that was made up at these places."""
    if not places or () in places:
        return given if places else value
    below: dict[str | int, list[Location]] = {}
    for at in places:
        below.setdefault(at[0], []).append(at[1:])
    if isinstance(value, list):
        counts = [_discount(item, below.get(index, []), None) for index, item in enumerate(value)]
        return value if all(one is item for one, item in zip(counts, value, strict=True)) else given
    if not isinstance(value, Object):
        return given
    sent, made_up = value.given or {}, False
    for name, item in list(value.counted.items()):
        if (part := _discount(item, below.get(name, []), sent.get(name))) is not item:
            value.counted[name], made_up = part, True
            value.generated.add(name)
            if part is None:
                del value.counted[name]
    if made_up:  # perhaps from arguments that a validator has renamed
        value.counted |= {name: item for name, item in sent.items() if name not in set(value)}
        value.count_cleared()
    return given if made_up and value.given is None else value


def _keep_private(value: Json, again: Json, earlier: Json, legacy: bool) -> None:
    if isinstance(value, list):
        others = (chain(one if isinstance(one, list) else (), repeat(None)) for one in (again, earlier))
        for item, second, before in zip(value, *others, strict=False):
            _keep_private(item, second, before, legacy)
    if not isinstance(value, Object):
        return
    again, before = again if isinstance(again, Object) else value, earlier if isinstance(earlier, dict) else {}
    kept = _unsteady(value.private, again.private)
    value.generated |= {alias for name, alias in value.computed.items() if name in kept}
    # These are kept in case they come from a clock. Release 1 kept none, and its calls must stay repeatable.
    for name, item in () if legacy else value.private.items():
        if name in value.computed or type(item) in (int, float):
            kept[name] = with_private(item)
    value.private = kept | before.get(PRIVATE, {})
    for name, item in value.items():
        _keep_private(item, again.get(name), before.get(name), legacy)


def _unsteady(private: dict[str, Json], again: dict[str, Json]) -> dict[str, Json]:
    """Those that differ, or are a time and so soon will. The rest may be credentials, and are not for the journal."""
    found: dict[str, Json] = {}
    for name, item in private.items():
        if isinstance(item, dict) and isinstance(again.get(name), dict):
            found |= {name: part} if (part := _unsteady(item, again[name])) else {}
        elif item != again.get(name) or _A_TIME.fullmatch(str(item)):
            found[name] = with_private(item)
    return found
