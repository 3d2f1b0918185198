"""Reading long YAML with libyaml, which is some twenty times faster than ruamel.yaml.

libyaml knows YAML 1.1, so it only finds the structure, and the caller says what an unquoted value means. It gives up on
a fault, and on whatever the two versions may read differently. The caller then reads the text the slow way.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import yaml

from planward.contracts.values import DEEPEST, Json

# Directives, and the characters that the two parsers do not agree are white space.
_DISPUTED = re.compile(r"^%|[\t\x85\u2028\u2029\ufeff]", re.MULTILINE)
_AFTER_AN_ANCHOR = re.compile(r"[&*][\w-]+(?:[\s,\]}]|$)")  # a name may go on in YAML 1.2 where libyaml ends it
_BLOCK_HEADER = re.compile(r"[|>][-+]?(?: +#.*| *)\n *[^ \n]")
_MERGE = "<<"


class _Unsure(Exception):
    pass


def read(text: str, meaning: Callable[[str], Json], room: int) -> list[tuple[int, Json]] | None:
    """Each document with its line, or None. `room` is for their characters, with each alias written out."""
    if not yaml.__with_libyaml__ or _DISPUTED.search(text):
        return None
    try:
        return _Builder(text, meaning, room).documents()
    except (yaml.YAMLError, _Unsure):
        return None


class _Builder:
    def __init__(self, text: str, meaning: Callable[[str], Json], room: int) -> None:
        self._text, self._meaning, self._room = text, lru_cache(10_000)(meaning), room
        self._next: Callable[[], Any] = yaml.CSafeLoader(text).get_event
        self._anchors: dict[str, tuple[Json, int]] = {}  # with the room that each takes

    def documents(self) -> list[tuple[int, Json]]:
        found = []
        self._next()  # the stream's start
        while type(self._next()) is yaml.DocumentStartEvent:
            self._anchors.clear()
            if (data := self._value(first := self._next(), 0, False)) is not None:
                found.append((first.start_mark.line + 1, data))
            if self._next().explicit or self._room < 0 or type(data) not in (dict, list, type(None)):
                raise _Unsure
        return found

    def _value(self, event: Any, depth: int, in_flow: bool) -> Json:
        kind, room = type(event), self._room
        if event.anchor and not _AFTER_AN_ANCHOR.match(self._text, event.start_mark.index):
            raise _Unsure
        if kind is yaml.AliasEvent and event.anchor in self._anchors:
            value, size = self._anchors[event.anchor]
            self._room -= size
            return value
        if kind is yaml.AliasEvent or event.tag or depth > DEEPEST or room < 0:
            raise _Unsure
        if event.anchor:
            self._anchors.pop(event.anchor, None)
        if kind is yaml.ScalarEvent:
            value = self._written(event, in_flow) if event.style else self._meaning(self._written(event, in_flow))
        elif kind is yaml.MappingStartEvent:
            value = self._mapping(depth + 1, event.flow_style)
        else:
            value, self._room = [], room - 2
            while type(item := self._next()) is not yaml.SequenceEndEvent:
                value.append(self._value(item, depth + 1, event.flow_style))
        if event.anchor:
            self._anchors.setdefault(event.anchor, (value, room - self._room))  # one inside it is the later
        return value

    def _mapping(self, depth: int, in_flow: bool) -> dict[str, Json]:
        own: dict[str, Json] = {}
        self._room -= 2
        while type(key := self._next()) is not yaml.MappingEndEvent:
            if type(key) is not yaml.ScalarEvent or key.anchor or key.tag or key.value in own or not key.value:
                raise _Unsure
            if "\xa0" in key.value or (key.style and key.value == _MERGE):
                raise _Unsure
            if in_flow and self._text[key.end_mark.index : key.end_mark.index + 2] not in (": ", ":\n"):
                raise _Unsure
            own[self._written(key, in_flow)] = self._value(self._next(), depth, in_flow)
        if _MERGE not in own:
            return own
        merged = bases if type(bases := own.pop(_MERGE)) is list else [bases]
        if not all(type(base) is dict for base in merged):
            raise _Unsure
        return {name: value for base in (*reversed(merged), own) for name, value in base.items()}

    def _written(self, scalar: Any, in_flow: bool) -> str:
        text: str = scalar.value
        self._room -= len(text) + 1
        if scalar.style in ("|", ">") and not _BLOCK_HEADER.match(self._text, scalar.start_mark.index):
            raise _Unsure
        if in_flow and not scalar.style and (not text or text[0] in "?:" or text[-1] == ":"):
            raise _Unsure
        return text
