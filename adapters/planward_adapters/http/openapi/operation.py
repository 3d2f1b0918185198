"""One operation: its arguments, and the request that they make."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import planward
from planward_adapters.http import wire
from planward_adapters.http.openapi.document import Document, Listing
from planward_adapters.http.openapi.files import FileBody, MultipartBody, upload_of
from planward_adapters.http.openapi.fixed import Fixed
from planward_adapters.http.openapi.parameters import Style, Unsupported
from planward_adapters.http.openapi.schemas import Schemas
from planward_adapters.http.uploads import MULTIPART

# A document may list these as parameters, but they are not for a plan to set.
_RESERVED = wire.ROUTING_HEADERS | {"accept", "content-type", "cookie", "idempotency-key"}
_RESERVED |= {"authorization", "proxy-authorization"}


class _Parameter(NamedTuple):
    name: str
    place: str
    style: Style


class Operation:
    def __init__(self, document: Document, listing: Listing, fixed_headers: Iterable[str], fixed: Fixed) -> None:
        self._document, self._schemas, self._swagger = document, Schemas(document), document.version == "2.0"
        self._method, self._fixed = listing.method, fixed
        # The client writes a method in capitals. CONNECT opens a tunnel, and TRACE echoes the credentials.
        if not re.fullmatch(r"[A-Z][A-Z0-9_-]*", self._method) or self._method in ("CONNECT", "TRACE"):
            raise Unsupported(f"Its method is {self._method!r}.")
        self._path = listing.path.partition("#")[0]  # some documents tell operations on one path apart by a fragment
        if not self._path.startswith("/"):
            raise ValueError("Its path does not start with a slash.")
        self._properties: dict[str, Any] = {}
        self._required: list[str] = []
        self._parameters: dict[str, _Parameter] = {}
        self._media_type: str | None = None
        self._upload: MultipartBody | FileBody | None = None
        self._form_styles: dict[str, Style] = {}
        self._required_fields: list[str] = []
        self._query_string: tuple[str, dict[str, Style]] | None = None  # its argument, and its fields' styles

        listed = map(document.follow, [*listing.shared, *listing.spec.get("parameters", ())])
        specs = list({(spec["in"], spec["name"]): spec for spec in listed}.values())
        required = {(spec["in"], spec["name"].lower()) for spec in specs if spec.get("required")}
        if any(place == "cookie" for place, _ in required):
            raise Unsupported("It needs a cookie.")
        self._needs_key = ("header", "idempotency-key") in required
        self._add_body(self._swagger_body(listing, specs) if self._swagger else listing.spec.get("requestBody"))
        self._add_parameters(specs, _RESERVED | {name.lower() for name in fixed_headers})
        for spec in specs:
            if spec["in"] == "querystring":
                self._add_query_string(spec)

        self.input = {"type": "object", "properties": self._properties, "required": self._required}
        if definitions := self._schemas.definitions():
            self.input["$defs"] = definitions

    def takes(self, parameter: str) -> bool:
        return parameter in self._parameters and parameter in self._properties

    def parts(self, args: dict[str, Any], ctx: planward.ToolContext) -> wire.Parts:
        whole, styles = self._query_string or ("", {})
        if self._upload and "body" in args:  # so that a file's `name` is not taken for a field that is fixed
            args = args | {"body": self._upload.read(args["body"])}
        is_form = self._media_type == wire.FORM or self._upload
        args = self._fixed.added_to(args, [whole, *(["body"] if is_form else [])])
        strict = wire.is_strict(ctx) or any(args.get(name) in (None, {}) for name in self._required if name != "body")
        plain = wire.plain_numbers(args, ctx)
        query: wire.Pairs = []
        single: dict[str, dict[str, Any]] = {"path": {}, "header": {}}
        for argument, (name, place, style) in self._parameters.items():
            if argument in args and place == "query":
                query += style.pairs(name, plain[argument], strict)
            elif argument in args:
                single[place][name] = style.joined(name, plain[argument])
        if not isinstance(fields := plain.get(whole, {}), dict):
            raise ValueError(f"{whole} is the whole query, and must be an object.")
        for name, value in fields.items():
            query += styles.get(name, Style(spread=False)).pairs(name, value, strict)
        target = wire.target(self._path, single["path"], query, strict)
        headers = wire.filled_headers(single["header"], strict, ctx)
        if self._upload and "body" in args:
            return wire.Parts(target, headers, *self._upload.content(plain["body"], ctx), self._needs_key)
        if not (self._media_type and "body" in args):
            return wire.Parts(target, headers, needs_key=self._needs_key)
        media_type = self._media_type
        if "json" in media_type:
            content = wire.json_body(args["body"])
        elif media_type == wire.FORM:
            content = self._form(plain["body"], ctx)
        elif args["body"] is None:
            raise ValueError("body is null, which plain text cannot express.")
        else:
            content = wire.text(plain["body"]).encode()
            if not (content.isascii() or ctx.legacy):  # many servers take plain text for Latin-1
                media_type += "; charset=utf-8"
        return wire.Parts(target, headers, media_type, content, self._needs_key)

    def _form(self, body: Any, ctx: planward.ToolContext) -> bytes:
        if not isinstance(body, dict):
            raise ValueError("The body of a form must be an object.")
        strict = wire.is_strict_form(self._method, self._path, ctx)
        fields: wire.Pairs = []
        for name, value in body.items():
            style = self._form_styles.get(name, Style(spread=False))
            if ctx.legacy and not style.spread:  # release 1 read no contentType, and wrote no object as JSON
                style = Style(nested=isinstance(value, dict) and name not in self._form_styles)
            fields += style.pairs(name, value, strict or name in self._required_fields)
        return wire.form_body(body, fields, ctx)

    def _add_parameters(self, specs: list[dict[str, Any]], reserved: set[str]) -> None:
        in_path = {spec["name"]: spec for spec in specs if spec["in"] == "path"}
        plain = {"type": ["string", "integer"]}
        wanted: list[dict[str, Any]] = [
            in_path.get(name, {"name": name, "in": "path", "schema": plain}) | {"required": True}
            for name in dict.fromkeys(re.findall(r"\{([^{}]+)\}", self._path.partition("?")[0]))
        ]
        wanted += (spec for spec in specs if spec["in"] == "query")
        wanted += (spec for spec in specs if spec["in"] == "header" and spec["name"].lower() not in reserved)
        for spec in wanted:
            name, argument = spec["name"], self._free_name(spec)
            holder = self._document.follow(next(iter(spec["content"].values()))) if "content" in spec else spec
            schema = self._schemas.convert(holder.get("schema", spec if self._swagger else {}))
            if "description" in spec and isinstance(schema, dict):
                schema["description"] = spec["description"]
            if not self._fixed.takes_parameter(argument, spec):
                self._add(argument, schema, spec)
            self._parameters[argument] = _Parameter(name, spec["in"], Style.of(spec, spec["in"], self._swagger))

    def _free_name(self, spec: dict[str, Any]) -> str:
        argument: str = spec["name"]
        while argument in self._parameters or argument == "body":
            argument = f"{spec['in']}_{argument}"
        return argument

    def _add_query_string(self, spec: dict[str, Any]) -> None:
        media_type, media = next(iter(spec["content"].items()))
        if media_type.partition(";")[0].strip().lower() != wire.FORM:
            raise Unsupported(f"Its query string is {media_type}.")
        argument, media = self._free_name(spec), self._document.follow(media)
        self._add_object(argument, media.get("schema", {}), spec)
        styles = {name: Style.of_field(how, swagger=False) for name, how in media.get("encoding", {}).items()}
        self._query_string = argument, styles

    def _add_object(self, argument: str, schema: Any, spec: dict[str, Any]) -> None:
        rest = self._fixed.without_fields(argument, schema)
        if not self._fixed.has_fields(argument):
            self._add(argument, self._schemas.closed(schema), spec)
        else:  # it is sent even if a plan has nothing to add
            self._add(argument, self._schemas.closed(rest), {"required": bool(self._schemas.required(rest))})

    def _swagger_body(self, listing: Listing, specs: list[dict[str, Any]]) -> dict[str, Any] | None:
        """In the shape that OpenAPI 3 gives a body."""
        consumes = listing.spec.get("consumes") or self._document.data.get("consumes") or [wire.JSON]
        for spec in specs:
            if spec["in"] == "body":
                return {"required": spec.get("required"), "content": dict.fromkeys(consumes, spec)}
        if not (fields := {spec["name"]: spec for spec in specs if spec["in"] == "formData"}):
            return None
        uploads = any(spec.get("type") == "file" for spec in fields.values())
        form = MULTIPART if uploads or (MULTIPART in consumes and wire.FORM not in consumes) else wire.FORM
        required = [name for name, spec in fields.items() if spec.get("required")]
        schema = {"type": "object", "properties": fields, "required": required}
        return {"required": bool(required), "content": {form: {"schema": schema, "encoding": fields}}}

    def _add_body(self, spec: Any) -> None:
        if not (spec := self._document.follow(spec)) or not spec.get("content"):
            return
        offered = {
            name.partition(";")[0].strip().lower(): self._document.follow(media)
            for name, media in spec["content"].items()
        }
        preferred = [wire.JSON, *(name for name in offered if name.endswith("+json")), "*/*", wire.FORM, "text/plain"]
        if not (chosen := next((name for name in preferred if name in offered), None)):
            self._upload = upload = upload_of(self._document, self._schemas, offered)
            is_form = isinstance(upload, MultipartBody)
            self._add("body", self._fixed.without_fields("body", upload.schema) if is_form else upload.schema, spec)
            return
        self._media_type = wire.JSON if chosen == "*/*" else chosen
        encodings = offered[chosen].get("encoding", {})
        self._form_styles = {name: Style.of_field(how, self._swagger) for name, how in encodings.items()}
        schema = offered[chosen].get("schema", {})
        self._required_fields = self._schemas.required(schema)
        self._add_object("body", schema, spec)

    def _add(self, argument: str, schema: Any, spec: dict[str, Any]) -> None:
        self._properties[argument] = schema
        if spec.get("required"):
            self._required.append(argument)
