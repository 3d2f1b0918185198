"""Values as they are stored: a large part of one is kept once, however many of a plan's values have it.

A value is JSON text under its digest. Any text, list or object in it that is large is cut out, and kept in the same
hash under a name of its own. That name stands in its place between two `_CUT`s, and joining gives the very same text.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from planward.contracts.values import Digest, Json, encode, rough_size

PART = "part:"  # before the hash of a part's text. A digest would not do, since it ignores the order of keys.
SIZE = "size"  # in the same hash: the bytes of all the rest, which the store counts
LARGE = 2000  # characters. A smaller part would not be worth the second read.
_DEEPEST = 20  # each level may take another read
_CUT = "\x1e"  # JSON text has no control characters

Fetch = Callable[[list[str]], list[str | None]]


def split(values: Mapping[Digest, Json]) -> dict[str, str]:
    """The texts to store, by name: those of the values, and of their parts."""
    texts: dict[str, str] = {}
    for name, value in values.items():
        texts[name] = _cut(value, texts, 0)
    return texts


def _cut(value: Json, texts: dict[str, str], depth: int) -> str:
    is_surely_cut = isinstance(value, dict | list) and depth < _DEEPEST and rough_size(value) > 2 * LARGE
    text = "" if is_surely_cut else encode(value)
    if 0 < len(text) < LARGE:
        return text
    if isinstance(value, dict) and depth < _DEEPEST:
        text = "{" + ",".join(f"{encode(key)}:{_cut(item, texts, depth + 1)}" for key, item in value.items()) + "}"
    elif isinstance(value, list) and depth < _DEEPEST:
        text = "[" + ",".join(_cut(item, texts, depth + 1) for item in value) + "]"
    if len(text) < LARGE:
        return text
    name = PART + hashlib.sha256(text.encode()).hexdigest()[:32]
    texts[name] = text
    return f"{_CUT}{name}{_CUT}"


class _Unread(NamedTuple):
    part: str


def fields_of(text: str, names: Collection[str], fetch: Fetch) -> dict[str, Json]:
    """Some fields of a stored object. The parts in its other fields are neither fetched nor parsed."""

    def outline(text: str) -> Json:
        if _CUT not in text:
            return json.loads(text)
        pieces = text.split(_CUT)
        cut = map(_Unread, pieces[1::2])
        return json.loads("NaN".join(pieces[::2]), parse_constant=lambda _: next(cut))  # no stored value has a NaN

    def opened(value: Json) -> Json:
        return outline(fetch([value.part])[0] or "{}") if isinstance(value, _Unread) else value

    def whole(value: Json) -> Json:
        if isinstance(value := opened(value), dict):
            return {key: whole(item) for key, item in value.items()}
        return list(map(whole, value)) if isinstance(value, list) else value

    found = opened(outline(text))
    return {name: whole(found[name]) for name in names if name in found}


def whole_values(texts: Mapping[str, str], joiner: "Joiner") -> Iterator[Json]:
    """The values among some of a plan's texts."""
    own: list[str | None] = [text for name, text in texts.items() if name != SIZE and not name.startswith(PART)]
    joiner.fetch_parts(own)
    return (json.loads(whole) for whole in map(joiner.join, own) if whole)


class Joiner:
    """Reads values whole. It fetches a part only once, and a value with no parts takes one read."""

    def __init__(self, fetch: Fetch) -> None:
        self._fetch = fetch
        self._parts: dict[str, str | None] = {}

    def read(self, names: list[Digest]) -> list[str | None]:
        """None for a value that is gone, or of which a part is."""
        texts = self._fetch(names)
        self.fetch_parts(texts)
        return [self.join(text) for text in texts]

    def fetch_parts(self, texts: list[str | None]) -> None:
        while names := list({name for text in texts if text for name in text.split(_CUT)[1::2]} - self._parts.keys()):
            texts = self._fetch(names)
            self._parts.update(zip(names, texts, strict=True))

    def join(self, text: str | None) -> str | None:
        if text is None or _CUT not in text:
            return text
        pieces = text.split(_CUT)
        for index in range(1, len(pieces), 2):
            if (part := self.join(self._parts[pieces[index]])) is None:
                return None
            pieces[index] = part
        return "".join(pieces)
