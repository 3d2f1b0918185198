"""A request that the operator writes out, and where each of its arguments goes."""

import re
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

import planward
from planward_adapters.http import uploads, wire
from planward_adapters.http.route import Handling, Route

_REQUEST = re.compile(r"(GET|HEAD|QUERY|POST|PUT|PATCH|DELETE) +(/[^\s#]*)")
_PLACEHOLDER = re.compile(r"\{([\w-]+)\}")
_OPEN_ENDED = ("additionalProperties", "unevaluatedProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref")


class Endpoint(Handling):
    request: str
    follow: str | None = None
    input: dict[str, Any] = {}
    encoding: Literal["json", "form", "multipart", "raw"] = "json"
    body: Any = Field(default=None, repr=False)
    query: dict[str, Any] = Field(default={}, repr=False)
    headers: dict[str, Any] = Field(default={}, repr=False)

    @field_validator("request")
    @classmethod
    def _is_a_request(cls, request: str) -> str:
        if not _REQUEST.fullmatch(request):
            raise ValueError("Write a method and a path, like POST /payments or GET /payments/{id}.")
        if _PLACEHOLDER.search(request.partition("?")[2]):
            raise ValueError("Only the path takes a {name}. Use `query` to put an argument into the query.")
        if re.search("[{}]", _PLACEHOLDER.sub("", request)) or not request.isprintable():
            raise ValueError("Write an argument of the path as {name}, with letters, digits, _ and -.")
        return request

    @field_validator("input")
    @classmethod
    def _describes_arguments(cls, schema: dict[str, Any]) -> dict[str, Any]:
        names = schema.get("required", [])
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise ValueError("Its `required` must be a list of names.")
        if not isinstance(schema.get("properties", {}), dict):
            raise ValueError("Its `properties` must be an object.")
        return schema

    @field_validator("body", "query", "headers")
    @classmethod
    def _is_a_template(cls, data: Any) -> Any:
        _template(data)
        return data

    @field_validator("headers")
    @classmethod
    def _leave_the_route_alone(cls, headers: dict[str, Any]) -> dict[str, Any]:
        for name in wire.header_values(headers):
            if name.lower() in wire.ROUTING_HEADERS:
                raise ValueError(f"A tool cannot set {name}, which decides how a request travels.")
        return headers

    @model_validator(mode="after")
    def _has_a_place_for_each_argument(self) -> Self:
        if self.body is not None and self.request.startswith(("GET", "HEAD")):
            raise ValueError("A GET or a HEAD has no `body`. Use `query`.")
        if self.encoding in ("multipart", "raw") and self.request.startswith(("GET", "HEAD")):
            raise ValueError("A GET or a HEAD uploads nothing. To fetch a file, set `download: true`.")
        if self.encoding == "raw" and not isinstance(self.body, str):
            raise ValueError("With `encoding: raw`, `body` names the file, like ${args.file}.")
        known = {*self.input.get("properties", {}), *self._in_path}
        if self.paginate and self.paginate.argument:
            known.add(self.paginate.argument)
        if not any(map(self.input.get, _OPEN_ENDED)) and (unknown := self._in_templates - known - {None}):
            raise ValueError(f"A template uses the argument {min(map(str, unknown))}, which `input` does not list.")
        self._unplaced(dict.fromkeys(sorted(known)))
        self.route()
        return self

    @model_validator(mode="after")
    def _follows_with_nothing_else(self) -> Self:
        if self.follow:
            shaped = self.query or self.input or self.paginate or re.search("[?{]", self.request)
            if shaped or not self.request.startswith(("GET", "HEAD")):
                raise ValueError("`follow` is for a GET or a HEAD with no `input`, `paginate`, query or {name}.")
        return self

    def route(self) -> Route:
        schema = uploads.with_files({"type": "object", **self.input})
        if self._in_path:
            implied = {name: {"type": ["string", "integer"]} for name in self._in_path}
            schema["properties"] = implied | schema.get("properties", {})
            schema["required"] = list(dict.fromkeys([*self.input.get("required", ()), *self._in_path]))
        method, path = self.request.split()
        if self.follow:
            schema |= {"properties": {self.follow: {"type": "string"}}, "required": [self.follow]}
        return Route(method, path, schema, self._parts, self, follow=self.follow)

    @cached_property
    def _in_path(self) -> list[str]:
        return _PLACEHOLDER.findall(self.request)

    @cached_property
    def _in_templates(self) -> set[str | None]:
        """None stands for `${args}`, which is all of them."""
        paths = _template([self.body, self.query, self.headers]).references
        return {str(path[1]) if path[1:] else None for path in paths if path[0] == "args"}

    def _unplaced(self, args: dict[str, Any]) -> dict[str, Any]:
        placed = args.keys() if None in self._in_templates else {*self._in_path, *self._in_templates}
        rest = {name: value for name, value in args.items() if name not in placed}
        if rest and self.body is not None:
            raise ValueError(f"The argument {next(iter(rest))} would not be sent: no template uses it.")
        return rest

    def _parts(self, args: dict[str, Any], ctx: planward.ToolContext) -> wire.Parts:
        method, path = self.request.split()
        form, as_json, plain = self.encoding == "form", self.encoding == "json", wire.plain_numbers(args, ctx)
        needs_null = any(args.get(name) in (None, {}) for name in self.input.get("required", ()))
        strict = needs_null or wire.is_strict(ctx)

        fixed = {name: value.strip() if isinstance(value, str) else value for name, value in self.headers.items()}
        headers = wire.filled_headers(self._filled(fixed, args, ctx), strict, ctx)
        query = wire.pairs(self._filled(self.query, args, ctx, nested=form), nested=form, strict=strict)
        if self.body is None and method in ("GET", "HEAD", "DELETE"):
            query = wire.overlaid(wire.pairs(self._unplaced(plain), nested=form, strict=strict), query, strict)
            return wire.Parts(wire.target(path, plain, query, strict), headers)

        target, body = wire.target(path, plain, query, strict), self._unplaced(args if as_json else plain)
        if self.body is not None:
            body = self._filled(self.body, args, ctx, nested=form, as_json=as_json)
        if as_json:
            return wire.Parts(target, headers, wire.JSON, wire.json_body(body))
        if self.encoding == "raw":
            file = uploads.file_in("The body", body)
            return wire.Parts(target, headers, file.type, uploads.Upload([file], ctx))
        if not isinstance(body, dict):
            raise ValueError("The body of a form must be an object.")
        if not form:
            return wire.Parts(target, headers, *uploads.multipart(uploads.parts_of(body, strict), ctx))
        fields = wire.pairs(body, nested=True, strict=needs_null or wire.is_strict_form(method, path, ctx))
        return wire.Parts(target, headers, wire.FORM, wire.form_body(body, fields, ctx))

    def _filled(
        self, data: Any, args: dict[str, Any], ctx: planward.ToolContext, *, nested: bool = False, as_json: bool = False
    ) -> Any:
        schemas = self.input.get("properties", {}).items()
        defaults = {name: s["default"] for name, s in schemas if isinstance(s, dict) and s.get("default") is not None}
        values = args | {name: value for name, value in defaults.items() if name not in args}
        # A default could overwrite a field that a write meant to leave alone, or hide from a lookup what it seeks.
        given = args if wire.is_strict(ctx) else values
        data = _pruned(data, {f"${{args.{name}}}" for name in self._in_templates if name not in given})
        template = _template(data if as_json else _without_blanks(data, nested))
        plain = template.fill({"args": wire.plain_numbers(values, ctx), "key": ctx.idempotency_key})
        # Release 1 wrote such a null as "null". Its writes are repeated as they were sent, but for a DELETE.
        if wire.is_strict(ctx) and (not ctx.legacy or self.request.startswith("DELETE")):
            _refuse_null_in_text(data, {"args": values, "key": ctx.idempotency_key})
        return _with_text_of(plain, template.fill({"args": values, "key": ctx.idempotency_key})) if as_json else plain


def _template(data: Any) -> planward.Template:
    return planward.Template(data, "args", "key")


def _refuse_null_in_text(data: Any, values: dict[str, Any]) -> None:
    """`user:${args.name}` would become `user:null`, which names some other user."""
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            _refuse_null_in_text(item, values)
    elif isinstance((template := _template(data)).fill(values), str):
        for path in template.references:
            value: Any = values
            for part in path:
                value = value[int(part)] if isinstance(value, list) else value[str(part)]
            if value is None:
                name = ".".join(map(str, path[1:]))
                raise ValueError(
                    f"{name} is null, and the tool puts it inside text. Give it a value, or skip the step."
                )


def _with_text_of(plain: Any, data: Any) -> Any:
    """A JSON number is sent as it was given, but one inside text, as in `Task/12345`, is written plainly."""
    if isinstance(data, dict):
        return {name: _with_text_of(plain[name], item) for name, item in data.items()}
    if isinstance(data, list):
        return list(map(_with_text_of, plain, data))
    return plain if isinstance(data, str) else data


def _pruned(data: Any, absent: set[str]) -> Any:
    """Without the fields that hold nothing but an optional argument which was not given."""
    if isinstance(data, dict):
        return {k: _pruned(item, absent) for k, item in data.items() if not (isinstance(item, str) and item in absent)}
    return [_pruned(item, absent) for item in data] if isinstance(data, list) else data


def _without_blanks(data: Any, nested: bool) -> Any:
    """Without the template's own nulls and empty objects, so that only an argument's can be refused."""
    if isinstance(data, list):
        return [_without_blanks(item, nested) for item in data]
    if not isinstance(data, dict):
        return data
    fields = {name: _without_blanks(item, nested) if nested else item for name, item in data.items()}
    return {name: item for name, item in fields.items() if item is not None and not (nested and item == {})}
