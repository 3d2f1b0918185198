"""A plain value that fits a JSON Schema, for a stub that was given no reply."""

import hashlib
import math

from planward.contracts.files import FORMAT, File
from planward.contracts.values import Json
from planward.tools.schemas.choices import target

_FORMATS = {
    "date": "2030-01-01",
    "date-time": "2030-01-01T00:00:00Z",
    "time": "00:00:00",
    "duration": "PT1S",
    "email": "sample@example.com",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}
CONTENT = b"sample\n"
FILE = File(
    name="sample.txt", type="text/plain", size=len(CONTENT), digest=f"sha256:{hashlib.sha256(CONTENT).hexdigest()}"
)
_DEEPEST = 8  # a schema may refer to itself


def sample(schema: Json, root: Json = None, name: str = "sample", depth: int = 0) -> Json:
    """Text is its field's name, a number is 1 and a list has one item. The caller checks that the result fits."""
    root = root or schema
    if not isinstance(schema, dict) or depth > 2 * _DEEPEST:
        return None
    if "const" in schema or schema.get("default") is not None:
        return schema.get("const", schema.get("default"))
    if given := schema.get("examples") or schema.get("enum"):
        return given[0]
    if schema.get("format") == FORMAT:
        return FILE.model_dump()
    if "$ref" in schema:
        return sample(target(root, schema["$ref"]), root, name, depth + 1)
    if choices := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        nulls = [choice for choice in choices if choice == {"type": "null"}]
        return sample((nulls if nulls and depth >= _DEEPEST else choices)[0], root, name, depth + 1)
    kind = schema.get("type", "object" if {"properties", "required"} & schema.keys() else "string")
    match kind[0] if isinstance(kind, list) else kind:
        case "object":
            fields = schema.get("properties", {})
            names = [*schema.get("required", ()), *(fields if depth < _DEEPEST else ())]
            return {field: sample(fields.get(field, {}), root, field, depth + 1) for field in names}
        case "array":
            count = max(int(schema.get("minItems", 0)), depth < _DEEPEST and schema.get("maxItems") != 0)
            return [sample(schema.get("items", {}), root, name, depth + 1) for _ in range(count)]
        case "integer" | "number":
            lowest: float = max(1, schema.get("minimum", 1), schema.get("exclusiveMinimum", 0) + 1)
            return min([lowest, schema.get("maximum", math.inf), schema.get("exclusiveMaximum", math.inf) - 1])
        case "string":
            return _FORMATS.get(
                schema.get("format", ""), name.ljust(schema.get("minLength", 0), "x")[: schema.get("maxLength")]
            )
        case "boolean":
            return True
    return None
