"""The tools of a Model Context Protocol server, over stdio or streamable HTTP."""

import logging
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from mcp import MCPError, types
from pydantic import Field, StrictBool, field_validator, model_validator

import planward
from planward_adapters.exchanges import ROOM_FOR_A_REPLY
from planward_adapters.mcp import transports
from planward_adapters.mcp.connection import Opener
from planward_adapters.mcp.link import Link, list_tools
from planward_adapters.mcp.replies import ErrorRule, error_of, output_of
from planward_adapters.settings import matches

log = logging.getLogger(__name__)

_LAST_LINES = 3  # of a server that fails to start
_UNSET = re.compile(r"\$\$\{env\.(\w+)\}")  # how a variable reads where secrets are not needed


class Declared(planward.Options):
    """A tool as the operator describes it, in place of the server."""

    input: dict[str, Any] = {"type": "object", "additionalProperties": True}
    output: dict[str, Any] | None = None
    description: str = ""


class Server(planward.Adapter):
    command: Annotated[list[str], Field(min_length=1)] | None = None
    env: dict[str, str] = {}
    cwd: Annotated[planward.ConfigPath, Field(validate_default=True)] = Path()
    url: str | None = None
    headers: dict[str, str] = {}
    include: Annotated[list[str], Field(min_length=1)] = ["*"]
    declared: Annotated[dict[str, Declared], Field(min_length=1)] | None = Field(None, alias="tools")
    trust_hints: StrictBool = False
    json_text: list[str] = []
    errors: list[ErrorRule] = []

    @model_validator(mode="before")
    @classmethod
    def _has_no_auth(cls, data: Any) -> Any:
        if isinstance(data, dict) and "auth" in data:
            raise ValueError(
                "An MCP server takes no `auth`: all tenants share its one session, so it cannot use a resolver's "
                "credentials. Put a fixed credential in `headers`."
            )
        return data

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: str) -> str:
        if not (_UNSET.search(url) or (urlsplit(url).scheme in ("http", "https") and urlsplit(url).hostname)):
            raise ValueError("Write a URL that starts with http:// or https://.")
        return url

    @field_validator("headers")
    @classmethod
    def _can_be_sent(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if not (re.fullmatch(r"[A-Za-z0-9_.-]+", name) and re.fullmatch(r"[ -~]*", value)):
                raise ValueError(f"The header {name!r} must be plain ASCII on one line.")
        return {name: value.strip() for name, value in headers.items()}

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("Give either command or url.")
        for name, needs in (("env", "command"), ("cwd", "command"), ("headers", "url")):
            if name in self.model_fields_set and not getattr(self, needs):
                raise ValueError(f"{name} goes only with {needs}.")
        if self.declared and self.trust_hints:
            raise ValueError("With tools, no hints are read. Drop trust_hints, and set each effect yourself.")
        return self

    def tools(self, service: str) -> Iterator[planward.Tool]:
        offered = self._as_declared() or self._as_listed()
        self._require_matches([tool.name for tool in offered])
        to_the_log = partial(log.warning, "%s: %s", service, extra={"action": "mcp_stderr"})  # like a tool's prints
        link = Link(partial(self._opener, to_the_log))
        for tool in offered:
            if matches(tool.name, self.include):
                yield planward.Tool(
                    f"{service}.{re.sub(r'[^A-Za-z0-9_.-]', '_', tool.name)}",
                    partial(self._call, link, tool),
                    input=tool.input_schema,
                    output=tool.output_schema,
                    description=tool.description or "",
                    title=tool.title,
                    annotations=(tool.annotations or types.ToolAnnotations()).model_dump(
                        by_alias=True, exclude_none=True
                    ),
                    effect=self._effect_of(tool),
                    effects=["read", "idempotent", "write"],  # MCP carries no key
                )

    def _opener(self, hear: Callable[[str], None], longest: int = ROOM_FOR_A_REPLY) -> Opener:
        if self.url:
            return partial(transports.http, self.url, _set_only(self.headers), longest)
        return partial(transports.stdio, self.command or [], _set_only(self.env), self.cwd, hear)

    def _as_declared(self) -> list[types.Tool]:
        return [
            types.Tool(name=name, input_schema=tool.input, output_schema=tool.output, description=tool.description)
            for name, tool in (self.declared or {}).items()
        ]

    def _as_listed(self) -> list[types.Tool]:
        said: deque[str] = deque(maxlen=_LAST_LINES)  # not logged, since no secret is masked in the log yet
        key = "url" if self.url else "command"
        unset = _UNSET.findall(f"{self.url} {self.command} {self.cwd}")
        reason = "The server cannot be asked for its tools."
        if not unset:
            try:
                return list_tools(self._opener(said.append))
            except (planward.Unavailable, planward.Unauthorized) as error:
                unset, reason = _UNSET.findall(f"{self.headers} {self.env}"), f"Its tools cannot be listed. {error}"
        if said:
            reason += f" It last wrote: {' | '.join(said)}."
        remedy = f"Set {', '.join(unset)}, or declare" if unset else "To start without it, declare"
        raise planward.PlanwardError("invalid_config", f"{key}: {reason} {remedy} them under tools.")

    def _require_matches(self, names: list[str]) -> None:
        patterns = [("include", pattern) for pattern in self.include]
        patterns += [("json_text", pattern) for pattern in self.json_text]
        patterns += [(f"errors[{position}].tool", rule.tool) for position, rule in enumerate(self.errors)]
        for key, pattern in patterns:
            if not any(fnmatchcase(name, pattern) for name in names):
                message = f'{key}: "{pattern}" matches no tool. The server has {", ".join(names) or "none"}.'
                raise planward.PlanwardError("invalid_config", message)

    def _effect_of(self, tool: types.Tool) -> str:
        if not (self.trust_hints and (hints := tool.annotations)):
            return "write"
        return "read" if hints.read_only_hint else "idempotent" if hints.idempotent_hint else "write"

    def _call(self, link: Link, tool: types.Tool, args: dict[str, Any], ctx: planward.ToolContext) -> Any:
        try:
            result = link.call(tool.name, args, ctx)
        except MCPError as error:
            # For a write the code proves nothing: a server can also raise it halfway through.
            if ctx.effect == "read" and error.code == types.INVALID_PARAMS:
                raise planward.InvalidArgs(error.message) from None
            raise
        if result.is_error:
            raise error_of(result, tool.name, self.errors, ctx.effect)
        json_text = matches(tool.name, self.json_text)
        return output_of(result, ctx.purpose, json_text=json_text, has_schema=tool.output_schema is not None)


def _set_only(values: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in values.items() if not _UNSET.search(value)}
