"""What is known of a value before a plan runs: from a schema, from the plan's own data, or from how it is put together.

An outline errs towards knowing too little. What it cannot follow, or only at great cost, may be anything.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import Enum, auto
from functools import cached_property
from itertools import product
from typing import NamedTuple

from planward.contracts.values import Json, encode
from planward.payloads import ref_target

Kinds = frozenset[str]
Node = dict[str, Json]

NUMBERS = frozenset({"integer", "fraction"})
EVERY_KIND = NUMBERS | {"string", "boolean", "null", "array", "object"}

_KINDS = {str: "string", bool: "boolean", int: "integer", float: "fraction", list: "array", dict: "object"}
_INDEX = re.compile(r"[0-9]{1,9}")
_MOST_CHOICES = 32
_MOST_NODES = 500  # that one place in a schema may include


class Presence(Enum):
    THERE = auto()  # as far as is known
    OPTIONAL = auto()
    UNDECLARED = auto()  # an open object lists its fields, and not this one
    LACKING = auto()  # from some of the items that the plan gives
    ABSENT = auto()


class Part(NamedTuple):
    outline: "Outline"
    presence: Presence = Presence.THERE


class Outline:
    """By itself, any value of these kinds."""

    is_exact = False  # each of its kinds does occur

    def __init__(self, kinds: Kinds = EVERY_KIND, choices: Collection[str] = ()) -> None:
        self.kinds, self.choices = kinds, choices  # the only texts that it can be, if those are known

    def part(self, key: str) -> Part:
        has_parts = "object" in self.kinds or ("array" in self.kinds and _INDEX.fullmatch(key))
        return Part(ANYTHING) if has_parts else NO_PART

    def names(self) -> Collection[str]:
        return ()

    @cached_property
    def item(self) -> "Outline":
        return ANYTHING

    @cached_property
    def has_items(self) -> bool:
        """Whether it is certain to be a list that is not empty."""
        return False

    @cached_property
    def repeat(self) -> tuple[int, int] | None:
        """The positions of two equal items."""
        return None


ANYTHING, TEXT, NULL = Outline(), Outline(frozenset({"string"})), Outline(frozenset({"null"}))
NO_PART = Part(ANYTHING, Presence.ABSENT)


def kind_of(value: Json) -> str:
    if isinstance(value, float) and value.is_integer():
        return "integer"
    return _KINDS.get(type(value)) or next((kind for cls, kind in _KINDS.items() if isinstance(value, cls)), "null")


class Values(Outline):
    """Each of these in turn, as the items of a list are. Following any number of paths reads the data once."""

    is_exact = True

    def __init__(self, values: Sequence[Json]) -> None:
        super().__init__(frozenset(map(kind_of, values)))
        self._values, self._parts = values, dict[str, Part]()

    @cached_property
    def _columns(self) -> dict[str, list[Json]]:
        columns = defaultdict(list)
        for value in self._values:
            pairs = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
            for key, item in pairs:
                columns[str(key)].append(item)
        return columns

    def part(self, key: str) -> Part:
        if key not in self._columns and "array" in self.kinds and _INDEX.fullmatch(key):
            key = str(int(key))
        if key not in self._parts and (column := self._columns.get(key)):
            is_whole = len(column) == len(self._values)
            self._parts[key] = Part(Values(column), Presence.THERE if is_whole else Presence.LACKING)
        return self._parts.get(key, NO_PART)

    def names(self) -> Collection[str]:
        return self._columns.keys() if "object" in self.kinds else ()

    @cached_property
    def item(self) -> Outline:
        items = [item for value in self._values if isinstance(value, list) for item in value]
        return Values(items) if items else ANYTHING

    @cached_property
    def has_items(self) -> bool:
        return all(isinstance(value, list) and value for value in self._values)

    @cached_property
    def repeat(self) -> tuple[int, int] | None:
        for value in self._values:
            seen: dict[str, int] = {}
            for position, item in enumerate(value if isinstance(value, list) else ()):
                if (first := seen.setdefault(encode(item, sort_keys=True), position)) != position:
                    return first, position
        return None


class Record(Outline):
    def __init__(self, fields: Mapping[str, Outline], other: Part = NO_PART) -> None:
        super().__init__(frozenset({"object"}))
        self._fields, self._other = fields, other

    def part(self, key: str) -> Part:
        return Part(self._fields[key]) if key in self._fields else self._other

    def names(self) -> Collection[str]:
        return self._fields.keys()


class ListOf(Outline):
    def __init__(self, item: Outline, has_items: bool, members: Sequence[Outline] = ()) -> None:
        super().__init__(frozenset({"array"}))
        self.item, self.has_items, self._members = item, has_items, members

    def part(self, key: str) -> Part:
        if not _INDEX.fullmatch(key) or 0 < len(self._members) <= int(key):
            return NO_PART
        return Part(self._members[int(key)] if self._members else self.item)


class _OneOf(Outline):
    def __init__(self, members: Sequence[Outline]) -> None:
        texts = [member.choices for member in members if "string" in member.kinds]
        choices = sorted(set().union(*texts)) if all(texts) else ()
        super().__init__(frozenset().union(*(member.kinds for member in members)), choices)
        self.members = members

    def part(self, key: str) -> Part:
        parts = [member.part(key) for member in self.members]
        possible = [part for part in parts if part.presence != Presence.ABSENT]
        if not possible:
            return NO_PART
        found = {part.presence for part in possible}
        is_alike = found == {Presence.UNDECLARED} or (found == {Presence.THERE} and len(possible) == len(parts))
        return Part(one_of(part.outline for part in possible), found.pop() if is_alike else Presence.OPTIONAL)

    def names(self) -> Collection[str]:
        return dict.fromkeys(name for member in self.members for name in member.names())

    @cached_property
    def item(self) -> Outline:
        return one_of(member.item for member in self.members if "array" in member.kinds)


def one_of(outlines: Iterable[Outline]) -> Outline:
    members = list(dict.fromkeys(m for one in outlines for m in (one.members if isinstance(one, _OneOf) else [one])))
    if not 0 < len(members) <= _MOST_CHOICES or members == [ANYTHING]:
        return ANYTHING
    return members[0] if len(members) == 1 else _OneOf(members)


def of_schema(schema: Node | None) -> Outline:
    return ANYTHING if schema is None else _Document(schema).outline([schema])


class _TooIntricate(Exception):
    pass


class _Document:
    """A JSON Schema, read only as far as references go into it. What it keeps is bounded by the schema alone."""

    def __init__(self, root: Node) -> None:
        self._root, self._known = root, dict[frozenset[int], Outline]()
        self._ref_stands_alone = "/draft-0" in str(root.get("$schema"))

    def outline(self, schemas: Sequence[Json]) -> Outline:
        """Of a value that fits all of these."""
        if (key := frozenset(map(id, schemas))) not in self._known:
            try:
                ways = [_Described(self, nodes) for nodes in self._ways({"allOf": schemas}, [])]
                self._known[key] = one_of(way for way in ways if way.kinds)
            except (_TooIntricate, RecursionError, LookupError, TypeError, ValueError):  # or a `$ref` leads nowhere
                self._known[key] = ANYTHING
        return self._known[key]

    def _ways(self, schema: Json, visited: list[Json]) -> list[list[Node]]:
        """For each way of fitting it, the nodes that then apply."""
        if not isinstance(schema, dict):
            return [[]] if schema else []
        visited.append(schema)
        if len(visited) > _MOST_NODES or "$dynamicRef" in schema or ("$id" in schema and schema is not self._root):
            raise _TooIntricate
        each = [self._ways(ref_target(self._root, schema["$ref"]), visited)] if "$ref" in schema else []
        if each and self._ref_stands_alone:
            return each[0]
        each += [self._ways(part, visited) for part in schema.get("allOf", ())]
        for choices in filter(None, (schema.get("anyOf"), schema.get("oneOf"))):
            each.append([way for choice in choices for way in self._ways(choice, visited)])
        ways = [[schema]]
        for more in each:
            if len(ways := [[*one, *other] for one, other in product(ways, more)]) > _MOST_CHOICES:
                raise _TooIntricate
        return ways


class _Described(Outline):
    """A value that fits each of some nodes of a schema."""

    def __init__(self, document: _Document, nodes: list[Node]) -> None:
        kinds, choices = EVERY_KIND, []
        for node in nodes:
            if types := node.get("type"):
                named = {types} if isinstance(types, str) else set(types)
                kinds &= named | NUMBERS if "number" in named else named
            if values := [node["const"]] if "const" in node else node.get("enum"):
                kinds &= set(map(kind_of, values))
                choices = [value for value in values if isinstance(value, str)]
        super().__init__(kinds, choices)
        self._document, self._nodes = document, nodes
        self._required = {name for node in nodes for name in node.get("required", ())}

    def part(self, key: str) -> Part:
        if "array" in self.kinds and _INDEX.fullmatch(key):
            return Part(ANYTHING) if "object" in self.kinds else self._at(int(key))
        return self._field(key) if "object" in self.kinds else NO_PART

    def _at(self, index: int) -> Part:
        if any(index >= node.get("maxItems", index + 1) for node in self._nodes):
            return NO_PART
        first = next((node["prefixItems"] for node in self._nodes if "prefixItems" in node), ())
        return Part(self._document.outline([first[index]]) if index < len(first) else self.item)

    def _field(self, key: str) -> Part:
        declared, others, is_open = [], [], False
        for node in self._nodes:
            if key in node.get("properties", ()):
                declared.append(node["properties"][key])
            elif node.keys() & {"patternProperties", "then", "else", "dependentSchemas"}:
                is_open = True
            elif "additionalProperties" in node:
                others.append(node["additionalProperties"])
        if any(schema is False for schema in (*declared, *others)):
            return NO_PART
        outline = self._document.outline([*declared, *others])
        if key in self._required or any(isinstance(schema, dict) and "default" in schema for schema in declared):
            return Part(outline)
        if declared:  # a schema that requires nothing has not said which of its fields are optional
            return Part(outline, Presence.OPTIONAL if self._required else Presence.THERE)
        return Part(outline, Presence.THERE if others or is_open or not self.names() else Presence.UNDECLARED)

    def names(self) -> Collection[str]:
        return dict.fromkeys(name for node in self._nodes for name in node.get("properties", ()))

    @cached_property
    def item(self) -> Outline:
        if any("prefixItems" in node or isinstance(node.get("items"), list) for node in self._nodes):
            return ANYTHING
        return self._document.outline([node["items"] for node in self._nodes if "items" in node])

    @cached_property
    def has_items(self) -> bool:
        return self.kinds == {"array"} and any(node.get("minItems") for node in self._nodes)


def in_words(kinds: Kinds) -> str:
    words = {"string": "text", "integer": "an integer", "fraction": "a fraction", "boolean": "true or false"}
    words |= {"array": "a list", "object": "an object", "null": "null"}
    if kinds >= NUMBERS:
        kinds, words["integer"] = kinds - {"fraction"}, "a number"
    return " or ".join(word for kind, word in words.items() if kind in kinds)
