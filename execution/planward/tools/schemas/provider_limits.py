"""The documented size limits of OpenAI's and Anthropic's strict modes. A definition counts once, however often used."""

from collections.abc import Iterator

from planward.tools.schemas.choices import Node, target


def parts_of(node: Node) -> list[Node]:
    """The schemas directly inside one that `folded` has made."""
    return [*node.get("properties", {}).values(), *node.get("anyOf", ()), *filter(None, [node.get("items")])]


def nodes_in(node: Node) -> Iterator[Node]:
    yield node
    for part in (*parts_of(node), *node.get("$defs", {}).values()):
        yield from nodes_in(part)


def depth_of(node: Node, definitions: dict[str, Node], known: dict[str, int]) -> int:
    """How many objects can lie inside each other. `known` remembers the definitions that were measured."""
    if ref := node.get("$ref"):
        if ref not in known:
            known[ref] = depth_of(target({"$defs": definitions}, ref), definitions, known)
        return known[ref]
    deepest = max((depth_of(part, definitions, known) for part in parts_of(node)), default=0)
    return deepest + ("properties" in node)


def excesses(schema: Node) -> Iterator[str]:
    """A sentence for each limit that the schema is over."""
    nodes = list(nodes_in(schema))
    fields = [field for node in nodes for field in node.get("properties", {}).items()]
    enums = [node["enum"] for node in nodes if "enum" in node]
    values = [*(value for enum in enums for value in enum), *(node["const"] for node in nodes if "const" in node)]
    names = [*(name for name, _ in fields), *schema["$defs"], *map(str, values)]
    long_enums = [sum(len(str(value)) for value in enum) for enum in enums if len(enum) > 250]
    unions = sum("anyOf" in (target(schema, part["$ref"]) if "$ref" in part else part) for _, part in fields)
    for provider, count, limit, what in (
        ("OpenAI", len(fields), 5000, "properties"),
        ("OpenAI", sum(map(len, enums)), 1000, "enum values"),
        ("OpenAI", sum(map(len, names)), 120_000, "characters in names and enum values"),
        ("OpenAI", max(long_enums, default=0), 15_000, "characters in one long enum"),
        ("Anthropic", unions, 16, "properties with a union type"),
    ):
        if count > limit:
            yield f"The schema has {count:,} {what}, and {provider}'s strict mode takes {limit:,}."
