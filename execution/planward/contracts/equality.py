"""When two values are equal, however they are spelled.

JSON has no set, decimal, instant or default. So a tool's arguments are read into JSON whose parts are of the subclasses
below. They are stored and sent as the plain types are, and remember what `canonical` needs.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from datetime import UTC, datetime
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal

from planward.contracts.values import DecimalText, Json, encode

PRIVATE = "__private__"  # in a journaled value: what else a later reading is held to. See `Fields.private`.

_EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)
_LONGEST_INTEGER = 400  # digits. `1E+999999999` is short as text, and would fill the memory as an integer.


class Fields(dict[str, Json]):
    """An object in a call's arguments."""

    def __init__(self, fields: Mapping[str, Json] | None = None) -> None:
        super().__init__(fields or {})
        self.counted = dict(self)
        """What is compared. A field at its default is left out, so that adding one to a tool changes no key."""
        self.ignored: set[str] = set()
        """What `same_if` leaves out."""
        self.generated: set[str] = set()
        """The fields that another reading could fill differently, as with `uuid4`."""
        self.private: dict[str, Json] = {}
        """What is journaled beside the fields, such as a private attribute that is generated too."""
        self.derived: set[str] = set()
        """The fields and private attributes that were not given, and that the model's own code has set."""
        self.aliases: dict[str, Json] = {}
        """Other names that a reference may use. They are not items, so the object can be passed on as it is."""
        self.names: dict[str, str] = {}
        """The field that each name stands for. An argument that a validator has renamed stands for none."""

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self.aliases

    def __missing__(self, name: str) -> Json:
        return self.aliases[name]


class Unordered(list[Json]):
    """A set."""


class Spelling(str):
    """Text for a value that has several spellings."""

    canonical: str

    @classmethod
    def of(cls, text: str, canonical: str) -> "Spelling":
        spelling = cls(text)
        spelling.canonical = canonical
        return spelling

    @classmethod
    def of_instant(cls, text: str, instant: datetime, finer: str = "") -> "Spelling":
        """`finer` has the digits past the microsecond, which a datetime cannot hold."""
        try:
            in_utc = instant.astimezone(UTC).isoformat(timespec="microseconds" if finer else "auto")
            return cls.of(text, in_utc.replace("+00:00", f"{finer}Z"))
        except OverflowError:  # in UTC it is before the year 1 or after 9999
            return cls.of(text, text)


def canonical(value: Json) -> Json:
    """The one spelling of a value, as plain JSON. Keys are made from it, so it must never change."""
    match value:
        case dict():
            fields = value.counted if isinstance(value, Fields) else value
            return {name: canonical(item) for name, item in fields.items()}
        case Unordered():
            return in_order(map(canonical, value))
        case list():
            return list(map(canonical, value))
        case Spelling():
            return value.canonical
        case DecimalText() | float():
            return _canonical_number(Decimal(str(value)))
    return value


def plain(value: Json) -> Json:
    """A copy with none of the subclasses."""
    return json.loads(encode(value))


def are_equal(one: Json, other: Json) -> bool:
    """Compares JSON text, since in Python `True == 1`."""
    return _order(one) == _order(other)


def in_order(items: Iterable[Json]) -> list[Json]:
    """The items of a set, in an order that is the same in every process."""
    return sorted(items, key=rank)


def rank(item: Json) -> tuple[int, Json]:
    """What `in_order` sorts by."""
    return (0, item) if type(item) in (int, float) else (1, _order(item))


def count_only(value: Json, paths: list[list[str]]) -> None:
    """Make equality depend on nothing but the fields at these paths."""
    if not all(_is_generated(value, path) for path in paths):  # or every call would be equal to every other
        _count_only(value, paths)


def _count_only(value: Json, paths: list[list[str]]) -> None:
    if [] in paths:
        return
    if isinstance(value, Fields):
        paths = [[value.names.get(first, first), *rest] for first, *rest in paths]
        below = {name: [path[1:] for path in paths if path[0] == name] for name in value | value.counted}
        value.ignored = {name for name in below if not below[name]}
        value.counted = {name: item for name, item in value.counted.items() if below[name]}
        for name, item in value.counted.items():
            _count_only(item, below[name])
    for item in value if isinstance(value, list) else ():
        _count_only(item, paths)


def defaults_in(value: Json, at: str = "") -> Iterator[tuple[str, Json]]:
    """The place and the value of each field that is not compared because it has its default."""
    if isinstance(value, Fields):
        yield from ((f"{at}.{name}", canonical(item)) for name, item in _at_defaults(value).items())
    parts = value.counted if isinstance(value, Fields) else value if isinstance(value, dict) else {}
    for name, item in parts.items() if not isinstance(value, list) else (("*", item) for item in value):
        yield from defaults_in(item, f"{at}.{name}")


def with_defaults_counted(value: Json) -> Json:
    """What the value would be equal to after a deploy that has changed its defaults."""
    if isinstance(value, Fields):
        spelled = copy(value)
        counted = value.counted | _at_defaults(value)
        spelled.counted = {name: with_defaults_counted(item) for name, item in counted.items()}
        spelled.update({name: item for name, item in spelled.counted.items() if counted[name] is value.get(name)})
        return spelled
    if isinstance(value, dict):
        return {name: with_defaults_counted(item) for name, item in value.items()}
    return type(value)(map(with_defaults_counted, value)) if isinstance(value, list) else value


def _at_defaults(value: Fields) -> dict[str, Json]:
    return {name: value[name] for name in value.keys() - value.counted.keys() - value.generated - value.ignored}


def _is_generated(value: Json, path: list[str]) -> bool:
    if isinstance(value, Fields) and path:
        return path[0] in value.generated - value.counted.keys() or _is_generated(value.get(path[0]), path[1:])
    return isinstance(value, list) and any(_is_generated(item, path) for item in value)


def with_aliases(value: Json) -> Json:
    """A copy in which every alias is an item, for rules and hooks, which look into whole objects."""
    if isinstance(value, dict):
        fields = value.aliases | value if isinstance(value, Fields) else value
        return {name: with_aliases(item) for name, item in fields.items()}
    return list(map(with_aliases, value)) if isinstance(value, list) else value


def with_private(value: Json) -> Json:
    """A plain copy that has all that a later reading must be held to."""
    if isinstance(value, dict):
        fields = value | {PRIVATE: value.private} if isinstance(value, Fields) and value.private else value
        return {name: with_private(item) for name, item in fields.items()}
    if isinstance(value, list):
        return list(map(with_private, value))
    return str(value) if isinstance(value, str) else value


def without_private(journaled: Json) -> Json:
    if isinstance(journaled, dict):
        return {name: without_private(item) for name, item in journaled.items() if name != PRIVATE}
    return list(map(without_private, journaled)) if isinstance(journaled, list) else journaled


def without_generated(value: Json) -> Json:
    if isinstance(value, Fields):
        rest = Fields({name: without_generated(item) for name, item in value.items() if name not in value.generated})
        rest.counted, rest.names = value.counted, value.names
        if rest == value:
            rest.aliases = {name: item for name, item in value.aliases.items() if name not in value.generated}
        return rest
    return type(value)(map(without_generated, value)) if isinstance(value, list) else value


def _order(value: Json) -> str:
    return encode(canonical(value), sort_keys=True)


def _canonical_number(number: Decimal) -> Json:
    if not number.is_finite() or abs((number := number.normalize(_EXACT)).adjusted()) > _LONGEST_INTEGER:
        return str(number)
    if number == int(number):
        return int(number)
    return float(number) if Decimal(repr(float(number))) == number else f"{number:f}"
