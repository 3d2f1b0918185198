"""What the authors of tools and adapters write against."""

import inspect
import re
import sys
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from types import ModuleType
from typing import Any, BinaryIO, TypeVar, get_args, overload

from pydantic import ValidationError
from typing_extensions import TypedDict

from planward.blobs.files import Content, Files, temporary_files
from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.files import File, has_a_file
from planward.contracts.limits import DEFAULT_LIMITS
from planward.contracts.options import Options, problems_in
from planward.contracts.policy import Effect, ToolPolicy
from planward.tools.credentials import Credentials
from planward.tools.schemas import Schema, Shape, schema_for
from planward.tools.signatures import derive

Function = TypeVar("Function", bound=Callable[..., Any])

traceparent_of_call: ContextVar[str | None] = ContextVar("traceparent_of_call", default=None)  # a worker sets it


@dataclass(frozen=True, kw_only=True)
class ToolContext:
    """What a tool may know about the call it serves."""

    plan_id: str
    step_id: str
    attempt: int
    idempotency_key: str
    """The key to send to a provider. It is the same for every attempt at one effect."""
    effect: str = "write"
    """The effect class that the call is made under, which the configuration may have changed."""
    purpose: str = "call"
    """Why the tool is called: `call`, `lookup`, `verify` or `undo`."""
    legacy: bool = False
    """Whether this repeats a call that release 1 left in doubt, which must go out exactly as it did then."""
    principal: str | None = None
    approved: bool = False
    """Whether a person has approved this tool with these arguments."""
    answer: Any = None
    """A person's answer to the tool's last `NeedsAnswer`."""
    traceparent: str | None = field(default_factory=traceparent_of_call.get)
    """The W3C trace context to send to a provider, if the plan is traced."""
    max_output_bytes: int = DEFAULT_LIMITS.output_size
    """The largest output that will be recorded, as compact JSON."""
    deadline: float = field(default=float("inf"), repr=False)
    """When the attempt times out, on `time.monotonic()`."""
    tell: Callable[[str, str], None] = field(default=lambda kind, text: None, repr=False)
    """Sends a kind and a text to the plan's listeners."""
    tenant: str | None = None
    credentials: Credentials | None = None
    """Those of the plan's tenant, if the tool names a resolver."""
    _files: Files | None = field(default=None, repr=False, compare=False)

    def open(self, file: File | Mapping[str, Any]) -> BinaryIO:
        """A file's bytes, checked against its digest, as a stream that can seek. Close it.

        The files that a tool's input schema declares were fetched before the call. For others this may raise a
        PlanwardError, which puts a write in doubt like any exception.
        """
        return (self._files or temporary_files()).open(File.model_validate(file))

    def save(self, content: Content, name: str, type: str | None = None) -> File:
        """Store bytes, a binary stream or chunks as a file, to return. The name suggests the media type."""
        return (self._files or temporary_files()).save(content, name, type)

    def note(self, text: str) -> None:
        """Tell whoever follows the plan how the call is getting on. It is stored nowhere."""
        self.tell("note", text)

    @property
    def remaining(self) -> float:
        """Seconds until the attempt times out."""
        return max(0.0, self.deadline - time.monotonic())


class _Annotations(TypedDict, total=False):
    title: str
    readOnlyHint: bool
    destructiveHint: bool
    idempotentHint: bool
    openWorldHint: bool


class _Shown(Options):
    title: str | None = None
    annotations: _Annotations | None = None


class Tool:
    """Something that a plan can call. `call(args, ctx)` may be a coroutine function.

    `input` and `output` are pydantic models or JSON Schemas. `policy` takes the keywords of a `tools:` entry in the
    configuration, which overrides them. `effects` are the classes that could be true of the tool, if not all.
    `title` and `annotations` are what MCP clients are told of it, and change nothing about its calls.
    `credentials` names the resolver that fills `ctx.credentials`.
    With no `input`, `call` is any function that `@planward.tool` takes, and its signature gives the schemas.
    """

    def __init__(
        self,
        name: str,
        call: Callable[..., Any],
        *,
        input: Shape | None = None,
        output: Shape | None = None,
        version: str = "1",
        description: str = "",
        effects: Collection[str] = get_args(Effect),
        title: str | None = None,
        annotations: Mapping[str, Any] | None = None,
        credentials: str | None = None,
        **policy: Any,
    ) -> None:
        for text in (name, str(version)):
            if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}", text):
                raise PlanwardError(
                    "invalid_config", f"{quoted(text)} cannot name a tool or a version: use letters, digits, . _ and -."
                )
        self.name, self.version, self.call, self.description = name, str(version), call, description
        self.effects, self.credentials = tuple(effects), credentials
        try:
            if input is None:
                self.call, input, returned = derive(call, ToolContext)
                output = returned if output is None else output
            shown = _Shown.model_validate({"title": title, "annotations": annotations})
            self.title, self.annotations = shown.title, dict(shown.annotations) if shown.annotations else None
            self.policy = ToolPolicy.model_validate(policy)
            self.input: Schema = schema_for(input, name, is_input=True)
            self.output: Schema | None = None if output is None else schema_for(output, name, is_input=False)
        except ValidationError as error:
            raise PlanwardError.listing("invalid_config", problems_in(error), name) from None
        except ValueError as error:
            raise PlanwardError("invalid_config", f"{name}: {error}") from None
        # At module level, a Tool need not be assigned to a variable.
        if (caller := sys._getframe(1)).f_code.co_name == "<module>":
            _DECLARED.append((sys.modules.get(caller.f_globals.get("__name__", "")), self, self))

    @cached_property
    def secret_fields(self) -> set[str]:
        """Those that its schemas mark as sensitive."""
        return {name for schema in (self.input, self.output) if schema for name in schema.secret_fields()}

    @cached_property
    def _takes_files(self) -> bool:
        return has_a_file(self.input.json_schema())

    def __repr__(self) -> str:
        return f"<Tool {self.name}@{self.version}>"


class Adapter(Options):
    """The settings of one service, which make tools.

    Register a subclass under the entry point group `planward.adapters`. The entry point's name becomes a section of
    the configuration, and each entry of that section is validated as the subclass.
    """

    def tools(self, service: str) -> Iterable[Tool]:
        """The service's tools. `planward check` calls this too, so connect on first use and not here."""
        raise NotImplementedError


_DECLARED: list[tuple[ModuleType | None, object, object]] = []  # a module, a function or a Tool, and what it declares


def record_declaration(function: Callable[..., Any], declared: object) -> None:
    _DECLARED.append((sys.modules.get(function.__module__), function, declared))


@overload
def tool(name: Function, *, version: str = "1", description: str = "", **policy: Any) -> Function: ...
@overload
def tool(
    name: str | None = None, *, version: str = "1", description: str = "", **policy: Any
) -> Callable[[Function], Function]: ...
def tool(name: Any = None, *, version: str = "1", description: str = "", **policy: Any) -> Any:
    """Declare a function, sync or async, as a tool, by default under its own name. It stays a plain function.

    Its parameters are the tool's arguments, except that one annotated `ToolContext` receives the context. If the only
    other one is a pydantic model, that model's fields are the arguments.
    """

    def declare(function: Function) -> Function:
        own = getattr(function, "__name__", None) if name is None or name is function else name
        if own is None:
            raise PlanwardError("invalid_config", 'This tool needs a name: write planward.tool("service.action").')
        text = description or inspect.getdoc(function) or ""
        record_declaration(function, Tool(own, function, version=version, description=text, **policy))
        return function

    return declare(name) if callable(name) else declare


def declared_in(module: ModuleType) -> list[object]:
    """The tools and hooks that a module or its submodules define, and those that it imports by name."""
    inside = [home for name, home in sys.modules.copy().items() if f"{name}.".startswith(f"{module.__name__}.")]
    members = [member for home in filter(None, inside) for member in vars(home).values()]
    members += [item for member in members if type(member) in (list, tuple, set) for item in member]
    members += [item for member in members if type(member) is dict for item in member.values()]
    imported = {id(member) for member in vars(module).values()}
    remembered = (
        declared
        for home, source, declared in _DECLARED
        if home is sys.modules.get(getattr(home, "__name__", ""))  # not left from an earlier import of the same name
        if id(source) in imported or home in inside
    )
    return list(dict.fromkeys([*remembered, *(member for member in members if issubclass(type(member), Tool))]))
