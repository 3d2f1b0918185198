"""A JSON Schema as a list of plain choices: each has one `type`, and no `$ref`, `allOf`, `anyOf` or `oneOf`."""

from collections.abc import Iterable
from contextlib import suppress
from functools import reduce
from itertools import islice

from planward.contracts.values import Json, encode
from planward.payloads import ref_target

Node = dict[str, Json]

ANY = "any"  # the type of a choice that says nothing of its type
_MOST = 200  # unions inside an `allOf` multiply
_TYPES = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string", list: "array"}
_IMPLIED = {"properties": "object", "required": "object", "additionalProperties": "object", "items": "array"}
_SPENT = {"$ref", "allOf", "anyOf", "oneOf", "const", "$defs", "definitions"}


def target(root: Node, ref: str) -> Json:
    """What a `$ref` points at, or None if that is not a place in this schema."""
    with suppress(LookupError):
        return ref_target(root, ref)
    return None


def choices(schema: Json, root: Node) -> list[Node]:
    return [
        node if "type" in node else node | {"type": next((_IMPLIED[word] for word in _IMPLIED if word in node), ANY)}
        for node in _choices(schema, root, ())
    ]


def _choices(schema: Json, root: Node, seen: tuple[str, ...]) -> list[Node]:
    if not isinstance(schema, dict):
        return [] if schema is False else [{}]
    if (ref := schema.get("$ref")) in seen:
        return []
    factors = [_by_type(schema), *(_choices(part, root, seen) for part in schema.get("allOf", ()))]
    if ref:
        factors.append(_choices(target(root, ref), root, (*seen, ref)))
    for word in ("anyOf", "oneOf"):
        if word in schema:
            factors.append([node for part in schema[word] for node in _choices(part, root, seen)])
    found = reduce(_product, factors)
    # The usual way to say "this field or that, but not both".
    rivals = [set(part["required"]) for part in schema.get("oneOf", ()) if _only_requires(part)]
    return [_without(node, set().union(*rivals) - set(node.get("required", ()))) for node in found] if rivals else found


def _only_requires(schema: Json) -> bool:
    return isinstance(schema, dict) and schema.keys() - {"title", "description", "type"} == {"required"}


def _without(node: Node, names: Iterable[str]) -> Node:
    return node | {"properties": node.get("properties", {}) | dict.fromkeys(sorted(names), False)}


def _by_type(schema: Node) -> list[Node]:
    node = {word: value for word, value in schema.items() if word not in _SPENT}
    types = [node["type"]] if isinstance(node.get("type"), str) else node.get("type")
    if (values := [schema["const"]] if "const" in schema else schema.get("enum")) is None:
        return [node | {"type": kind} for kind in types] if types else [node]
    by_type: dict[str, list[Json]] = {}
    for value in values:
        by_type.setdefault(_TYPES.get(type(value), "object"), []).append(value)
    return [
        node | {"type": kind, "enum": some}
        for kind, some in by_type.items()
        if not types or any(_common(kind, other) for other in types)
    ]


def _common(one: str, other: str) -> str | None:
    return one if one == other else "integer" if {one, other} == {"integer", "number"} else None


def _product(ones: list[Node], others: list[Node]) -> list[Node]:
    both = (_both(one, other) for one in ones for other in others)
    return list(islice((node for node in both if node is not None), max(_MOST, len(ones), len(others))))


def _both(one: Node, other: Node) -> Node | None:
    """What fits both, or None if nothing does."""
    node = other | one
    for word in one.keys() & other.keys():
        first, second = one[word], other[word]
        if word == "properties":
            node[word] = first | second | {n: {"allOf": [first[n], second[n]]} for n in first if n in second}
        elif word == "required":
            node[word] = list(dict.fromkeys([*first, *second]))
        elif word == "items":
            node[word] = {"allOf": [first, second]}
        elif word in ("type", "enum"):
            node[word] = _common(first, second) if word == "type" else [value for value in first if value in second]
            if not node[word]:
                return None
    return node


def outline(schema: Json, root: Node, depth: int = 4) -> str:
    """The shape of a value in few words, like `{id: string, lines?: [{cents: integer}]}`."""
    return " | ".join(dict.fromkeys(_outline(node, root, depth) for node in choices(schema, root))) or "nothing"


def _outline(node: Node, root: Node, depth: int) -> str:
    if 0 < len(node.get("enum", ())) <= 20:
        return " | ".join(map(encode, node["enum"]))
    if node["type"] == "array" and depth:
        return f"[{outline(node.get('items'), root, depth - 1)}]"
    if node["type"] != "object" or not depth or not node.get("properties"):
        return str(node.get("format", node["type"]) if node["type"] == "string" else node["type"])
    fields = []
    for name, part in node["properties"].items():
        said = part.get("description", "").strip().partition("\n")[0][:80] if isinstance(part, dict) else ""
        mark = "" if name in node.get("required", ()) else "?"
        # A wide object is shown less deep, or the outline of a large API's reply would fill a model's context.
        inner = outline(part, root, max(0, depth - 1 - len(node["properties"]) // 12))
        fields.append(f"{name}{mark}: {inner}{f' ({said})' * bool(said)}")
    return f"{{{', '.join(fields)}}}"
