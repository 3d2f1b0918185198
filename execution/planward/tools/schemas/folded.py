"""Schemas of folded values (see `contracts.folding`), in the part of JSON Schema that strict modes take."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from planward.contracts.folding import MORE, NAME, VALUE
from planward.contracts.values import Json, encode
from planward.tools.schemas.choices import ANY, Node, choices

DEEPEST = 10  # objects inside each other, which is OpenAI's limit
TEXT: Node = {"type": "string"}

_FREE_DEPTH = 3  # lists and objects inside a value that has no schema, and lists directly inside lists
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_DECIMAL = r"^-?[0-9]+(\.[0-9]+)?$"
_HARD_PATTERN = re.compile(r"\(\?|\\[1-9bBpPAZzk]|\{[0-9,]*[0-9]{3}")  # look-around, back-references, long repeats
# What a provider cannot enforce is put in words, and left to the check.
_IN_WORDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"),
    *("format", "pattern", "minItems", "maxItems", "uniqueItems", "prefixItems", "minProperties", "maxProperties"),
    *("dependentRequired", "not", "if", "then", "else"),
)


class Place(NamedTuple):
    level: int  # of the object that holds the value
    lists: int = 0  # between that object and the value


def either(options: Iterable[Node]) -> Node:
    unique = list({encode(option): option for option in options}.values())
    return unique[0] if len(unique) == 1 else {"anyOf": unique}


def list_of(options: Iterable[Node], at_least_one: bool = False) -> Node:
    return {"type": "array", "items": either(options)} | ({"minItems": 1} if at_least_one else {})


def one_of(values: Sequence[Json], kind: str = "string") -> Node:
    return {"type": kind} | ({"const": values[0]} if len(values) == 1 else {"enum": list(values)})


def described(node: Node, text: str) -> Node:
    """OpenAI takes nothing beside a `$ref`."""
    text = " ".join(filter(None, (text, node.get("description"))))
    return node | {"description": text} if text and "$ref" not in node else node


def closed(fields: Mapping[str, Node], more: Sequence[Node] = (), description: str = "") -> Node:
    fields = {**fields, MORE: list_of(more)} if more else dict(fields)
    node = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    return described(node, description)


def optional(name: str, options: Iterable[Node], description: str = "") -> list[Node]:
    """Items of `_more`. There is one for each type, since Anthropic takes only a few fields that have several."""
    if name == MORE:
        return named(one_of([name]), options)
    return [closed({name: option}, (), "" if n else description) for n, option in enumerate(options)]


def named(name: Node, options: Iterable[Node]) -> list[Node]:
    """Items of `_more` for a field whose name the model chooses."""
    return [closed({NAME: name, VALUE: option}) for option in options]


class Definitions:
    """The `$defs` of one schema. What is equal is defined once."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self._names: dict[str, str] = {}
        self.reference = self.add(
            "reference", TEXT | {"pattern": r"^\$\{(steps|inputs|item|callbacks|plan_id)[^{}]*\}$"}
        )

    def add(self, name: str, node: Node) -> Node:
        if (text := encode(node)) not in self._names:
            name = re.sub(r"\W", "_", name, flags=re.ASCII)[:60]
            self._names[text] = name = f"{name}-{len(self.nodes)}" if name in self.nodes else name
            self.nodes[name] = node
        return {"$ref": f"#/$defs/{self._names[text]}"}

    def any_value(self, level: int, depth: int = _FREE_DEPTH) -> list[Node]:
        """Neither provider has "anything", and Anthropic has no recursion, so it is spelled out to a depth."""
        options = [{"type": kind} for kind in ("string", "number", "boolean", "null")]
        if depth:
            options.append(self.add("list", list_of(self.any_value(level, depth - 1))))
        if depth and level + 2 <= DEEPEST:
            options.append(self.any_object(level, depth - 1))
        return options

    def any_object(self, level: int, depth: int = _FREE_DEPTH) -> Node:
        return self.add("object", closed({}, named(TEXT, self.any_value(level + 2, depth))))


class Arguments:
    """Folds one tool's input. Any value in it may be a reference, and one that lies too deep can only be."""

    def __init__(self, root: Node, definitions: Definitions) -> None:
        self._root, self._definitions = root, definitions
        self._known: dict[tuple[str, Place], list[Node]] = {}

    def at(self, level: int) -> list[Node]:
        """The ways to write them inside an object of that level."""
        nodes = (node for node in choices(self._root, self._root) if node["type"] in ("object", ANY))
        return [found for node in nodes if (found := self._object(node, level + 1))] or [closed({})]

    def _options(self, schema: Json, place: Place) -> list[Node]:
        if (key := (encode(schema), place)) not in self._known:
            nodes = choices(schema, self._root)
            options = [option for node in nodes for option in self._literals(node, place)]
            if nodes and not any(map(_takes_any_text, options)):
                options.append(self._definitions.reference)
            self._known[key] = options
        return self._known[key]

    def _literals(self, node: Node, place: Place) -> list[Node]:
        kind = node["type"]
        found: Node | None = {"type": kind}
        if kind == ANY:
            return self._definitions.any_value(place.level)
        if "enum" in node and kind != "null":
            values = [value.replace("${", "$${") if kind == "string" else value for value in node["enum"]]
            found = None if kind in ("object", "array") else one_of(values, kind)
        elif kind == "object":
            found = self._object(node, place.level + 1)
        elif kind == "array":
            found = self._list(node, place)
        elif kind == "string":
            found = _text(node)
        if found is None:
            return []
        left = (word for word in _IN_WORDS if word in node and node[word] not in (found.get(word), None))
        found = described(found, " ".join(f"{word}: {encode(node[word])}." for word in left))
        if kind == "object" or len(found.get("enum", ())) > 3:
            return [self._definitions.add(str(node.get("title", kind)), found)]
        return [found]

    def _list(self, node: Node, place: Place) -> Node | None:
        if place.lists == _FREE_DEPTH:
            return None
        items = node.get("prefixItems") or node.get("items", True)
        items = {"anyOf": items} if isinstance(items, list) else items  # of a tuple, whose order is put in words
        options = self._options(items, Place(place.level, place.lists + 1))
        return list_of(options, node.get("minItems", 0) > 0) if options else None

    def _object(self, node: Node, level: int) -> Node | None:
        required, fields, more = node.get("required", ()), {}, []
        if level + (not required) > DEEPEST:
            return None
        for name, part in (dict.fromkeys(required, True) | node.get("properties", {})).items():
            if name in required and name != MORE:
                if not (options := self._options(part, Place(level))):
                    return None
                fields[name] = described(either(options), self._about(part))
            elif level < DEEPEST:
                more += optional(name, self._options(part, Place(level + 1)), self._about(part))
        for key, part in self._others(node) if level < DEEPEST else ():
            more += named(key, self._options(part, Place(level + 1)))
        return closed(fields, more)

    def _others(self, node: Node) -> Iterable[tuple[Node, Json]]:
        """The names and values of fields that it does not list. If it lists some, it must ask for others."""
        for pattern, part in node.get("patternProperties", {}).items():
            yield _text({"pattern": pattern}), part
        lists_none = not {"properties", "patternProperties"} & node.keys()
        for name in choices(node.get("propertyNames"), self._root):
            key = one_of(name["enum"]) if name["type"] == "string" and "enum" in name else _text(name)
            yield key, node.get("additionalProperties", lists_none)

    def _about(self, schema: Json) -> str:
        node = next(iter(choices(schema, self._root)), {})
        default = f"default: {encode(node['default'])}." if node.get("default") is not None else ""
        return f"{node.get('description', '')} {default}".strip()


def _text(node: Node) -> Node:
    pattern = node.get("pattern", "")
    if node.get("format") == "decimal":
        return TEXT | {"pattern": _DECIMAL}
    if pattern and not _HARD_PATTERN.search(pattern):
        return TEXT | {"pattern": pattern}
    return TEXT | {"format": node["format"]} if node.get("format") in _FORMATS else TEXT


def _takes_any_text(node: Node) -> bool:
    return node.get("type") == "string" and node.keys() <= {"type", "description"}
