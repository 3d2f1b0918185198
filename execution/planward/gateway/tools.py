"""A tool as an MCP client is told of it.

Clients refuse the whole list if one schema is not to their taste, and raise if a result does not fit `outputSchema`,
which would pass a write off as a failure. So that schema has only names and types, and requires nothing.
"""

from mcp import types

from planward.contracts.values import Json
from planward.machine.tool_spec import Listing
from planward.tools.schemas.choices import ANY, Node, choices

RESULT = "result"  # holds an output that is no object, as in the SDK's own servers
_ROOM = 400  # fields, shared out level by level: a large API's schemas refer to each other without end


def described(name: str, tool: Listing) -> types.Tool:
    effect, given = tool.spec.effect, tool.annotations or {}
    hints = {"readOnlyHint": effect == "read", "idempotentHint": effect in ("read", "idempotent")}
    return types.Tool(
        name=name,
        title=tool.title,
        description=tool.description,
        input_schema=_input_schema(tool.input),
        output_schema=output_schema(tool),
        annotations=types.ToolAnnotations.model_validate(given if given.keys() - {"title"} else given | hints),
    )


def output_schema(tool: Listing) -> Node | None:
    if tool.output is None:
        return None
    shape = _shape(tool.output, tool.output, _ROOM)
    if is_wrapped(tool):
        return {"type": "object", "properties": {RESULT: shape}}
    return shape | {"type": "object"}


def is_wrapped(tool: Listing) -> bool:
    """Whether its schema allows outputs that are no object."""
    return any(node["type"] not in ("object", ANY) for node in choices(tool.output, tool.output or {}))


def _input_schema(schema: Node) -> Node:
    spelled = {
        name: part if isinstance(part, dict) else {} if part else {"not": {}}
        for name, part in schema.get("properties", {}).items()
    }
    return schema | {"type": "object", "properties": spelled}


def _shape(schema: Json, root: Node, room: int) -> Node:
    nodes = choices(schema, root)
    forms = [_form(node, root, room // len(nodes)) for node in nodes]
    if not forms or not all("type" in form for form in forms):
        return {}
    return forms[0] if len(forms) == 1 else {"anyOf": forms}


def _form(node: Node, root: Node, room: int) -> Node:
    form = {word: node[word] for word in ("type", "description") if node.get(word) not in (None, ANY)}
    if node["type"] == "object" and 0 < len(fields := node.get("properties", {})) <= room:
        form["properties"] = {name: _shape(part, root, room // (len(fields) + 1)) for name, part in fields.items()}
    if room > 0 and node["type"] == "array" and "prefixItems" not in node:
        form["items"] = _shape(node.get("items"), root, room // 2)
    return form
