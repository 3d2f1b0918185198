"""Where a document has files: in a multipart form, as a whole body, or as a reply."""

from fnmatch import fnmatchcase
from typing import Any

import planward
from planward_adapters.http import wire
from planward_adapters.http.openapi.document import Document, Listing
from planward_adapters.http.openapi.parameters import Style, Unsupported
from planward_adapters.http.openapi.schemas import Schemas
from planward_adapters.http.uploads import Part, Upload, file_in, files_in, multipart
from planward_adapters.streams import file_schema


class MultipartBody:
    def __init__(self, document: Document, schemas: Schemas, media: dict[str, Any]) -> None:
        node, self._encodings = media.get("schema", {}), media.get("encoding", {})
        fields = {name: how for member in schemas.members(node) for name, how in member.get("properties", {}).items()}
        swagger = document.version == "2.0"
        self._styles = {name: Style.of_field(how, swagger) for name, how in self._encodings.items()}
        self._required = schemas.required(node)
        self._files = {name: found for name, how in fields.items() if (found := _as_files(schemas, how))}
        # Made flat, since a member of an `allOf` would still want text where the file is.
        flat = {"type": "object", "properties": fields | dict.fromkeys(self._files, True), "required": self._required}
        more = {key: m[key] for m in schemas.members(node) for key in ("additionalProperties",) if key in m}
        self.schema = schemas.closed(flat | more)
        self.schema["properties"] |= self._files

    def read(self, body: Any) -> dict[str, Any]:
        if not isinstance(body, dict):
            raise ValueError("The body of a form must be an object.")
        return {name: files_in(name, value) if name in self._files else value for name, value in body.items()}

    def content(self, body: dict[str, Any], ctx: planward.ToolContext) -> tuple[str, Upload]:
        parts: list[Part] = []
        for name, value in body.items():
            types = [kind.strip() for kind in self._encodings.get(name, {}).get("contentType", "").split(",")]
            if name in self._files:
                parts += (Part(name, file, _type_for(file, types)) for file in files_in(name, value))
                continue
            style = self._styles.get(name, Style(spread=False))
            is_json = style.as_json or (isinstance(value, dict) and not style.spread)
            pairs = style.pairs(name, value, wire.is_strict(ctx) or name in self._required)
            parts += (Part(key, text, wire.JSON if is_json else None) for key, text in pairs)
        return multipart(parts, ctx)


class FileBody:
    def __init__(self, schemas: Schemas, offered: dict[str, Any]) -> None:
        self.schema, self._types = file_schema(), list(offered)
        members = schemas.members(offered[self._types[0]].get("schema", {}))
        self._base64 = any(map(_is_base64, members))

    def read(self, body: Any) -> planward.File:
        return file_in("body", body)

    def content(self, file: Any, ctx: planward.ToolContext) -> tuple[str, Upload]:
        return _type_for(file, self._types), Upload([file], ctx, base64=self._base64)


def upload_of(document: Document, schemas: Schemas, offered: dict[str, Any]) -> MultipartBody | FileBody:
    """`offered` is a body's `content`."""
    try:  # Release 1 passed over every upload, so a faulty one must not stop a configuration that started then.
        _upload(document, trial := Schemas(document), offered)
        trial.definitions()
    except (ValueError, AttributeError, LookupError, TypeError) as error:
        raise Unsupported(str(error)) from None
    return _upload(document, schemas, offered)


def _upload(document: Document, schemas: Schemas, offered: dict[str, Any]) -> MultipartBody | FileBody:
    if media := offered.get("multipart/form-data"):
        upload = MultipartBody(document, schemas, media)
        if upload.schema["properties"]:
            return upload
    whole = {
        name: media
        for name, media in offered.items()
        if not name.startswith("multipart/") and all(map(_may_be_bytes, schemas.members(media.get("schema", {}))))
    }
    if not whole:
        raise Unsupported(f"Its body is {' or '.join(offered)}.")
    return FileBody(schemas, whole)


def gives_file(document: Document, listing: Listing) -> bool:
    """Whether the document says that a success is a file."""
    schemas, responses = Schemas(document), listing.spec.get("responses", {})
    for response in (document.follow(responses[status]) for status in ("200", "201", "2XX") if status in responses):
        for name, given in response.get("content", {"": response}).items():
            media = document.follow(given)
            if any(map(_is_binary, schemas.members(media.get("schema", {})))):
                return True
            if name and "schema" not in media and not ("json" in name or name.startswith(("text/", "*/"))):
                return True
    return False


def _as_files(schemas: Schemas, node: Any) -> dict[str, Any] | None:
    """The schema of a field that holds a file, or a list of them."""
    members = schemas.members(node)
    said: dict[str, Any] = {
        key: member[key] for member in members for key in ("description", "minItems", "maxItems") if key in member
    }
    options = _options(schemas, node)
    if any(map(_is_binary, options)):
        return file_schema() | said
    if any(_is_binary(item) for option in options for item in _options(schemas, option.get("items"))):
        return {"type": "array", "items": file_schema(), **said}
    return None


def _options(schemas: Schemas, node: Any) -> list[dict[str, Any]]:
    """An optional file is often written as "a file or null"."""
    members = schemas.members(node)
    choices = (choice for member in members for key in ("anyOf", "oneOf") for choice in member.get(key, ()))
    return [*members, *(member for choice in choices for member in schemas.members(choice))]


def _is_binary(schema: dict[str, Any]) -> bool:
    has_media = "contentMediaType" in schema and not schema.keys() & {"contentEncoding", "contentSchema"}
    return has_media or schema.get("type") == "file" or schema.get("format") == "binary"


def _is_base64(schema: dict[str, Any]) -> bool:
    return schema.get("format") in ("byte", "base64") or schema.get("contentEncoding") == "base64"


def _may_be_bytes(schema: dict[str, Any]) -> bool:
    is_structured = schema.keys() & {"properties", "items", "anyOf", "oneOf"}
    return not is_structured and schema.get("type", "string") in ("string", "file")


def _type_for(file: planward.File, accepted: list[str]) -> str:
    """The file's own, unless the service takes only others."""
    if any(fnmatchcase(file.type.partition(";")[0].strip().lower(), pattern) for pattern in accepted):
        return file.type
    return next((name for name in accepted if name and "*" not in name), file.type)
