"""A tool's output schema, with what only its pydantic model can tell: that a reply has these fields and no others."""

from contextlib import suppress
from typing import Any, get_type_hints

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from planward.contracts.values import Json
from planward.tools.declaration import Tool
from planward.tools.schemas.model import ModelSchema

_MARK = "x-planward-changes"


def output_schema(tool: Tool) -> dict[str, Json] | None:
    if tool.output is None:
        return None
    published = tool.output.json_schema()
    if not isinstance(tool.output, ModelSchema):
        return published
    model = tool.output.model
    generator = _Closing if _returns(tool.call, model) else _Open
    exact = model.model_json_schema(mode="serialization", schema_generator=generator)
    return _marked(published, exact)  # type: ignore[no-any-return]


def _returns(call: Any, model: type[BaseModel]) -> bool:
    """Whether it says that it gives an instance. A dict that only fits the model keeps its own fields."""
    with suppress(TypeError, ValueError, NameError):
        return get_type_hints(call).get("return") is model
    return False


def _marked(published: Json, exact: Json) -> Json:
    """The published schema, with the changes that the generators below have noted in their copy of it."""
    if isinstance(published, list) and isinstance(exact, list) and len(published) == len(exact):
        return list(map(_marked, published, exact))
    if not (isinstance(published, dict) and isinstance(exact, dict)):
        return published
    node = {name: _marked(part, exact.get(name)) for name, part in published.items()}
    if (changes := exact.get(_MARK)) == "unknown":
        return {name: node[name] for name in ("title", "description", "$defs") if name in node}
    return node | changes if changes else node


class _Open(GenerateJsonSchema):
    def generate_inner(self, schema: Any) -> dict[str, Any]:
        """pydantic describes a value as it was before a serializer that does not say what it returns."""
        generated = super().generate_inner(schema)
        serializer = schema.get("serialization", {})
        home = str(getattr(serializer.get("function"), "__module__", "pydantic."))
        if "return_schema" not in serializer and not home.startswith("pydantic."):
            (self.resolve_ref_schema(generated) if "ref" in schema else generated)[_MARK] = "unknown"
        return generated


class _Closing(_Open):
    def model_schema(self, schema: core_schema.ModelSchema) -> dict[str, Any]:
        generated, model = super().model_schema(schema), schema["cls"]
        if "properties" not in generated or schema.get("root_model"):
            return generated
        fields = [field for field in model.model_fields.values() if not field.exclude]
        changes: dict[str, Json] = {}
        if not any(getattr(field, "exclude_if", None) for field in fields):  # a default is written out too
            changes["required"] = list(generated["properties"])
        lists_all = len(generated["properties"]) == len(fields) + len(model.model_computed_fields)
        if lists_all and "additionalProperties" not in generated and not model.__subclasses__():
            changes["additionalProperties"] = False
        return generated | {_MARK: changes}
