"""A form for a JSON value, from its schema. One walk both lays the form out and reads what was typed into it.

A control is named by its path. One that comes back as it was shown, or does not come back, leaves its part of the value
as it is, so no value is changed by its trip through a browser. A part has controls only for the shape that is chosen
for it, which keeps a recursive or very large schema small.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, count, islice

from planward.contracts.errors import Location, Problem
from planward.contracts.values import Json, digest, encode, parse_json
from planward.machine.masking import MASK
from planward.tools.schemas.choices import ANY, Node, choices
from planward.web.console.rendering import pretty, visible

ABSENT: Json = object()
ADD = "add"  # a button, which decides nothing. Its value names a list that is to have one more item, or a menu.

_NOT_GIVEN = "absent"
_MOST_VALUES = 200  # a list or an object with more is edited as JSON
_DEEPEST = 12
_FEW = 6  # optional fields, which are not worth folding away
_TYPES = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string", list: "array"}
_ANYTHING = {"type": ["string", "number", "boolean", "object", "array", "null"]}
_WORDS = {"string": "text", "integer": "whole number", "number": "number", "array": "list", "object": "object"}
_TYPED_IN = ("string", "integer", "number")


@dataclass
class Part:
    """`value` is what the part comes to. It has a box if it has `text`, and a menu if it has several `options`."""

    name: str
    label: str
    value: Json = ABSENT
    hint: str = ""
    is_required: bool = False
    options: dict[str, str] = field(default_factory=dict)
    chosen: str = _NOT_GIVEN
    text: str | None = None
    control: str = "line"  # or lines, or json
    placeholder: str = ""
    parts: "list[Part]" = field(default_factory=list)
    folded: "list[Part]" = field(default_factory=list)
    added: int | None = None  # to a list
    is_touched: bool = False
    is_pressed: bool = False  # its button to add an item, which keeps the focus
    is_reshaped: bool = False  # likewise, its button to show its fields was pressed
    has_shapes: bool = False  # choosing another in its menu changes its controls

    @property
    def text_name(self) -> str:
        return self.name if self.control == "json" else f"{self.name}:text"


class SchemaForm:
    """`shown` is the value as the person may see it, and `kept` is what its untouched parts stand for."""

    def __init__(self, name: str, schema: Node, shown: Json, typed: Mapping[str, str], kept: Json = ABSENT) -> None:
        self._root, self._typed = schema, typed
        self.problems: list[Problem] = []
        self.part = self._part((name,), schema, shown, shown if kept is ABSENT else kept, True)
        self.value = self.part.value

    def _part(self, at: Location, schema: Json, shown: Json, kept: Json, is_required: bool) -> Part:
        part = Part(_name(at), f"{at[-1] + 1}." if isinstance(at[-1], int) else at[-1], kept, is_required=is_required)
        shapes = self._shapes(schema, shown)
        said = [*([schema] if isinstance(schema, dict) else []), *shapes.values()]
        part.hint = next((node["description"] for node in said if isinstance(node.get("description"), str)), "")
        part.placeholder = next((f"default: {encode(node['default'])}" for node in said if "default" in node), "")
        needs_json = len(at) > _DEEPEST or _is_large(shown) or (isinstance(shown, str) and _hides_something(shown))
        if needs_json or self._typed.get(part.name):
            return self._json(part, at, shown)

        first = _NOT_GIVEN if shown is ABSENT else max(shapes, key=lambda key: self._fit(shapes[key], shown))
        plain = next((key for key, node in shapes.items() if _is_typed_in(node)), None)
        is_fixed = is_required and len(shapes) == 1  # there is nothing to choose
        default = next(iter(shapes)) if is_fixed and not plain else first
        chosen = self._typed.get(f"{part.name}:as", default)
        chosen = chosen if chosen in (*shapes, _NOT_GIVEN) else default
        is_edited = self._text(part, shown) if plain else False
        if is_edited and plain and chosen == first and not _is_typed_in(shapes.get(chosen, {})):
            chosen = plain  # typing is enough to give a field that was null or absent
        part.chosen, part.is_touched = chosen, is_edited or chosen != default
        if not is_required or default == _NOT_GIVEN:
            part.options[_NOT_GIVEN] = "left out" if isinstance(at[-1], int) else "not given"
        part.options |= {key: self._label(node) for key, node in shapes.items()}
        part.is_reshaped = self._typed.get(ADD) == f"{part.name}:as"
        part.has_shapes = len(part.options) > 1 and any(one["type"] in ("object", "array") for one in shapes.values())

        if chosen == _NOT_GIVEN:
            part.value = ABSENT
        elif "const" in (node := shapes[chosen]):
            part.value = kept if chosen == first else node["const"]
        elif node["type"] == "object":
            self._object(part, at, node, shown, kept, is_same_shape=chosen == first)
        elif node["type"] == "array":
            self._list(part, at, node, *((shown, kept) if isinstance(shown, list) else ([], [])))
        elif part.is_touched:
            part.value = self._scalar(at, node, part.text or "", shown)
        part.is_touched |= any(one.is_touched for one in (*part.parts, *part.folded))
        if not part.is_touched:  # not even a required field that has only one value is added
            part.value = kept
        return part

    def _text(self, part: Part, shown: Json) -> bool:
        """Returns whether it was edited."""
        before = _with_newlines(shown) if isinstance(shown, str) else encode(shown) if _is_number(shown) else ""
        part.text = self._typed.get(part.text_name, before)
        part.control = "lines" if "\n" in before + part.text or len(before) > 60 or _is_prose(part.label) else "line"
        return part.text != before

    def _scalar(self, at: Location, node: Node, text: str, shown: Json) -> Json:
        if MASK in text:
            self.problems.append(Problem(at, f"Leave the {MASK} as it is, or write the whole value out."))
        if node["type"] == "string":  # a browser does not tell which line ends it was given
            has_crlf = isinstance(shown, str) and 0 < shown.count("\r\n") == shown.count("\n")
            return text.replace("\n", "\r\n") if has_crlf else text
        digits = r"-?(0|[1-9][0-9]*)" + (r"(\.[0-9]+)?([eE][-+]?[0-9]+)?" if node["type"] == "number" else "")
        try:
            if re.fullmatch(digits, text.strip()):
                return parse_json(text)
            why = f"Write a {_WORDS[node['type']]}, in digits with no commas or spaces."
        except ValueError as error:
            why = f"{error}.".replace("write it as text, in quotes", "give it as text")
        self.problems.append(Problem(at, why))
        return text

    def _json(self, part: Part, at: Location, shown: Json) -> Part:
        before = "" if shown is ABSENT else visible(pretty(shown))
        part.control, part.text = "json", self._typed.get(part.name, before)
        if part.text.strip() != before:
            part.is_touched = True
            try:
                part.value = parse_json(part.text) if part.text.strip() else ABSENT
            except ValueError as error:
                self.problems.append(Problem(at, f"This is not JSON. {error}."))
        return part

    def _object(self, part: Part, at: Location, node: Node, shown: Json, kept: Json, is_same_shape: bool) -> None:
        declared, required = node.get("properties", {}), node.get("required", ())
        given = shown if isinstance(shown, dict) else {}
        if not is_same_shape:  # what the two shapes have in common stays, but for what tells them apart
            given = {name: item for name, item in given.items() if self._takes(declared.get(name, False), item)}
        others = node.get("additionalProperties", node.get("unevaluatedProperties", not declared))
        absent = (name for name in declared if name not in given and declared[name] is not False)
        names = [*given, *sorted(absent, key=lambda name: name not in required)]
        fields, tags = {}, self._tags(node)
        for name in names:
            both = (given[name], kept[name]) if name in given else (ABSENT, ABSENT)
            fields[name] = one = self._part((*at, name), declared.get(name, others), *both, name in required)
            is_wanted = name in given or one.is_required or one.is_touched or len(names) - len(given) <= _FEW
            (part.parts if is_wanted else part.folded).append(one)
            if one.value is ABSENT and not is_same_shape and name in tags and not one.is_touched:
                one.value = tags[name]
        part.value = {name: one.value for name, one in fields.items() if one.value is not ABSENT}
        if others is not False or node.get("patternProperties"):
            more = self._json(Part(f"{part.name}:more", "Other fields", placeholder='{"name": "value"}'), at, ABSENT)
            (part.parts if more.is_touched or not fields else part.folded).append(more)
            if isinstance(more.value, dict) and not more.value.keys() & part.value.keys():
                part.value |= more.value
            elif more.value is not ABSENT:
                self.problems.append(Problem(at, "Write the other fields as an object, with none that is given above."))

    def _list(self, part: Part, at: Location, node: Node, shown: list[Json], kept: list[Json]) -> None:
        added = self._typed.get(f"{part.name}:added", "")
        part.added = int(added) if re.fullmatch(r"[0-9]{1,3}", added) else 0
        part.is_pressed = self._typed.get(ADD) == part.name
        part.added += part.is_pressed
        leading = node.get("prefixItems", ())
        for index in range(len(shown) + part.added):
            schema = leading[index] if index < len(leading) else node.get("items")
            both = (shown[index], kept[index]) if index < len(shown) else (ABSENT, ABSENT)
            if index >= len(shown):  # a new item that has fields shows them at once
                key, first = next(iter(self._shapes(schema, ABSENT).items()))
                if first["type"] in ("object", "array"):
                    self._typed = {f"{_name((*at, index))}:as": key, **self._typed}
            part.parts.append(self._part((*at, index), schema, *both, False))
        part.value = [one.value for one in part.parts if one.value is not ABSENT]
        part.is_touched |= part.added > 0

    def _shapes(self, schema: Json, shown: Json) -> dict[str, Node]:
        """What the part can be, by its key in the menu. Each value of an enum is one, and one fits `shown`."""
        found: list[Node] = []
        nodes = choices(schema, self._root) or [{"type": ANY}]
        for node in chain(*(choices(_ANYTHING, {}) if one["type"] == ANY else [one] for one in nodes)):
            values = node.get("enum", {"null": [None], "boolean": [True, False]}.get(node["type"]))
            found += [node] if values is None else [node | {"const": value} for value in values]
        if any(node.get("format") == "decimal" for node in found):  # as text it keeps its digits
            found = [node for node in found if node["type"] != "number" or _is_number(shown)]
        if shown is not ABSENT and not any(self._fit(node, shown) for node in found):
            is_literal = isinstance(shown, bool | None) or shown == MASK
            found.append({"type": _TYPES.get(type(shown), "object")} | ({"const": shown} if is_literal else {}))
        # A key says what it stands for, since a menu may be sent for a field of another member of a union.
        numbers = defaultdict[str, Iterator[int]](count)
        return {
            digest(node["const"])[:8] if "const" in node else f"{node['type']}{next(numbers[node['type']]) or ''}": node
            for node in found
        }

    def _fit(self, node: Node, value: Json) -> float:
        """0 if the value cannot have this shape. The object with its tag and most of its fields fits best."""
        if "const" in node:
            return 2 * (encode(node["const"]) == encode(value))
        kind = _TYPES.get(type(value), "object")
        if kind != node["type"]:
            return 0.5 * ((kind, node["type"]) == ("integer", "number") or (value == MASK and _is_typed_in(node)))
        if kind != "object":
            return 1
        declared, tags = node.get("properties", {}), self._tags(node)
        is_another = any(name in value and value[name] != tag for name, tag in tags.items())
        lacks = len(set(node.get("required", ())) - value.keys())
        return 0.1 if is_another else 1 + len(declared.keys() & value.keys()) + 1 / (1 + lacks)

    def _takes(self, schema: Json, value: Json) -> bool:
        return any(
            node["type"] == ANY or (value in node.get("enum", [value]) and self._fit(node, value))
            for node in choices(schema, self._root)
        )

    def _tags(self, node: Node) -> dict[str, Json]:
        fields = ((name, choices(schema, self._root)) for name, schema in node.get("properties", {}).items())
        return {name: one[0]["enum"][0] for name, one in fields if len(one) == 1 and len(one[0].get("enum", ())) == 1}

    def _label(self, node: Node) -> str:
        if "const" in node:
            return value if isinstance(value := node["const"], str) and value not in ("", "null") else encode(value)
        if node["type"] == "object":
            tag = next(iter(self._tags(node).values()), None)
            return str(tag or node.get("title") or ", ".join(islice(node.get("properties", ()), 3)) or "object")
        return str(node.get("format") or "text") if node["type"] == "string" else _WORDS.get(node["type"], "value")


def _name(at: Location) -> str:
    """In plain characters, which a browser sends back as they are."""
    escaped = (
        re.sub(r"[^A-Za-z0-9_-]", lambda found: f"~{ord(found[0]):x}~", part) if isinstance(part, str) else part
        for part in at
    )
    return "".join(f".{part}" if isinstance(part, str) else f"[{part}]" for part in escaped)[1:]


def _is_typed_in(node: Node) -> bool:
    return node.get("type") in _TYPED_IN and "const" not in node


def _is_number(value: Json) -> bool:
    return type(value) in (int, float)


def _is_prose(label: str) -> bool:
    """No schema says that a text may have lines, so its name has to."""
    return bool(re.search("body|comment|content|description|memo|message|note|text", label.lower()))


def _with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n")


def _hides_something(text: str) -> bool:
    """Such text is shown with escapes, which only JSON reads back."""
    return visible(plain := _with_newlines(text)) != plain


def _is_large(value: Json) -> bool:
    return isinstance(value, dict | list) and _count(value) > _MOST_VALUES


def _count(value: Json) -> int:
    """Its controls. A large part has one."""
    if not isinstance(value, dict | list):
        return 1
    counts = map(_count, value.values() if isinstance(value, dict) else value)
    return 1 + sum(1 if one > _MOST_VALUES else one for one in counts)
