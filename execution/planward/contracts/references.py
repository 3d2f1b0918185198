"""`${…}` references: parsing them, and filling them in from a scope."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from planward.contracts.equality import canonical
from planward.contracts.errors import Location, did_you_mean, quoted, spell
from planward.contracts.values import MAX_GATHERED_BYTES, Json, encode, is_unicode, may_hold

Scope = Mapping[str, Json]

_SEGMENT = r'\.([\w-]+)|\[(\d{1,9})\]|\[("(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*")\]'
_TOKEN = re.compile(rf"\$\$\{{|\$\{{(?:(?P<root>\w+)(?P<path>(?:{_SEGMENT})*)\}})?")


class BadReference(ValueError):
    """A reference is malformed, or names a value that is not there."""


@dataclass(frozen=True)
class Reference:
    path: Location

    def __str__(self) -> str:
        return f"${{{spell(self.path)}}}"

    def read(self, scope: Scope) -> Json:
        value: Json = scope
        for depth, part in enumerate(self.path):
            if isinstance(value, Mapping) and str(part) in value:
                value = value[str(part)]
            elif isinstance(value, list) and re.fullmatch(r"[0-9]{1,9}", str(part)) and int(part) < len(value):
                value = value[int(part)]
            else:
                hint = did_you_mean(part, value) if isinstance(value, Mapping) else ""
                parent = spell(self.path[:depth]) or "this scope"
                raise BadReference(f"{self} has no value: {parent} has no {quoted(part)}.{hint}")
        return value


def split(text: str) -> list[str | Reference]:
    """Cut text into its literal pieces and its references."""
    pieces: list[str | Reference] = []
    position = 0
    for token in _TOKEN.finditer(text):
        pieces.append(text[position : token.start()])
        position = token.end()
        if token[0] == "$${":
            pieces.append("${")
        elif token["root"]:
            segments = re.findall(_SEGMENT, token["path"])
            path = (name or (int(index) if index else json.loads(key)) for name, index, key in segments)
            pieces.append(reference := Reference((token["root"], *path)))
            if "\\u" in token[0] and not is_unicode("".join(map(str, reference.path))):
                raise BadReference(f"{quoted(token[0])} has half of a surrogate pair, which no key has.")
        else:
            raise BadReference(f"{quoted(text[token.start() :], 40)} is not a reference. Write $${{ for a literal ${{.")
    return [piece for piece in (*pieces, text[position:]) if piece != ""]


def texts_in(template: Json, location: Location = ()) -> Iterator[tuple[Location, str]]:
    """Every string of a template that has a `${` in it."""
    if isinstance(template, str):
        if "${" in template:
            yield location, template
    elif isinstance(template, dict | list) and may_hold(template, b"${"):
        for key, item in template.items() if isinstance(template, dict) else enumerate(template):
            yield from texts_in(item, (*location, key))


def references_in(template: Json) -> Iterator[Reference]:
    for _, text in texts_in(template):
        yield from (piece for piece in split(text) if isinstance(piece, Reference))


def require_roots(references: Iterable[Reference], roots: tuple[str, ...]) -> None:
    for reference in references:
        if reference.path[0] not in roots:
            raise ValueError(f"{reference} has no value here. Use {', '.join(f'${{{root}}}' for root in roots)}.")


def map_texts(template: Json, change: Callable[[str], Json]) -> Json:
    """A copy of the template with each string that has a `${` in it changed."""
    if isinstance(template, str):
        return change(template) if "${" in template else template
    if isinstance(template, dict):
        return {key: map_texts(item, change) for key, item in template.items()}
    if isinstance(template, list):
        return [map_texts(item, change) for item in template]
    return template


def reader(scope: Scope) -> Callable[[Reference], Json]:
    """Reads references up to a total size, since many references to one large value could fill the memory."""
    room = MAX_GATHERED_BYTES

    def read(reference: Reference) -> Json:
        nonlocal room
        value = reference.read(scope)
        if (room := room - len(json.dumps(value, ensure_ascii=False, default=str))) < 0:
            raise BadReference(f"With {reference}, the references come to more than {MAX_GATHERED_BYTES:,} bytes.")
        return value

    return read


def resolve(template: Json, scope: Scope) -> Json:
    """Fill in a template. What is filled in is data, and is never scanned again."""
    read = reader(scope)

    def fill(text: str) -> Json:
        values = [read(piece) if isinstance(piece, Reference) else piece for piece in split(text)]
        return values[0] if len(values) == 1 else "".join(map(as_text, values))

    return map_texts(template, fill)


def resolve_key(template: str, scope: Scope) -> str:
    """An idempotency key, which is the same for equal values."""
    read = reader(scope)
    values = [read(piece) if isinstance(piece, Reference) else piece for piece in split(template)]
    return join_key(template, canonical(values))


def join_key(template: str, values: list[Json]) -> str:
    if None in values or values == [""]:
        raise BadReference(f"The idempotency key {quoted(template)} has a null or empty value, and so names no effect.")
    values = [int(value) if isinstance(value, float) and value.is_integer() else value for value in values]
    return "".join(value if isinstance(value, str) else encode(value, sort_keys=True) for value in values)


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else encode(value)
