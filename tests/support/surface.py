"""All that a release promises, a fact to a line. `python -m support.surface`, in tests/, writes the file."""

import ast
import dataclasses
import inspect
import re
from importlib.metadata import entry_points
from pathlib import Path
from typing import get_args, get_type_hints
from unittest.mock import Mock

import click
from pydantic import AliasChoices, BaseModel

import planward
import planward.django
import planward.sqlalchemy
import planward.testing
import planward_adapters
from planward.cli import main
from planward.machine import events
from planward.machine.escalations import OFFERED
from planward.settings import Settings
from planward.store.redis import keys
from planward.web.api import create_api

FILE = Path(__file__).parents[1] / "fixtures" / "public-surface.txt"

_WIRE_NAMES = events.WIRE_NAMES | {events.ToolSpec: "Facts"}
_MESSAGES = ("StateChange", "Escalation", "ExecutionEvent", "StateSnapshot", "LiveEvent")


def facts():
    sources = (_python(), _frameworks(), _commands("planward", main), _routes(), _messages(), _written(), _journal())
    return sorted({fact for source in sources for fact in source})


def _python():
    for module in (planward, planward.django, planward.sqlalchemy, planward.testing):
        for name in module.__all__:
            thing, path = getattr(module, name), f"python {module.__name__}.{name}"
            yield path
            if inspect.isclass(thing) and issubclass(thing, BaseModel):
                yield from (f"{path}.{field}" for field in thing.model_fields)
            elif not inspect.isclass(thing) or "__init__" in vars(thing):
                yield from _parameters(path, thing)
            for member, value in vars(thing).items() if inspect.isclass(thing) else ():
                if not member.startswith("_") and (inspect.isfunction(value) or isinstance(value, property)):
                    yield f"{path}.{member}"
                    yield from _parameters(f"{path}.{member}", value) if inspect.isfunction(value) else ()


def _frameworks():
    """From their text, since importing the frameworks takes seconds."""
    for file in Path(planward_adapters.__file__).parent.glob("frameworks/*.py"):
        for function in re.findall(r'"(\w+)"', "".join(re.findall(r"__all__ = .*", text := file.read_text()))):
            [node] = [node for node in ast.parse(text).body if getattr(node, "name", None) == function]
            path = f"python planward_adapters.frameworks.{file.stem}.{function}"
            yield from (f"{path}({parameter.arg})" for parameter in (*node.args.args, *node.args.kwonlyargs))


def _parameters(path, function):
    parameters = (p for p in inspect.signature(function).parameters.values() if p.name != "self" and p.name[0] != "_")
    for position, parameter in enumerate(parameters):
        place = position if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD else parameter.kind.description
        yield f"{path}({parameter.name}) {place}"
        yield from [f"{path}({parameter.name}) is optional"] if parameter.default is not parameter.empty else []


def _commands(path, command):
    yield f"command {path}"
    for parameter in command.params:
        if not getattr(parameter, "hidden", False):
            yield from (f"command {path} {name}" for name in parameter.opts if name.startswith("-"))
            yield from (f"command {path} {parameter.opts[0]}={c}" for c in getattr(parameter.type, "choices", ()))
            yield from [f"variable {parameter.envvar}"] if parameter.envvar else []
    for name, below in command.commands.items() if isinstance(command, click.Group) else ():
        yield from _commands(f"{path} {name}", below)


def _routes():
    document = create_api(Mock(), Mock(), Mock(), "").openapi()
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route = f"route {method.upper()} {path}"
            yield from (f"{route} takes {parameter['name']}" for parameter in operation.get("parameters", ()))
            yield from (f"{route} answers {status}" for status in operation["responses"])
    for name, schema in document["components"]["schemas"].items():
        yield from (f"body {name}.{field}" for field in schema.get("properties", ()))


def _messages():
    for queue in (keys.PLANS_QUEUE, keys.RESULTS_QUEUE, keys.ESCALATIONS_QUEUE):
        yield f"queue {queue}"
    yield from (f"action {reason} {action}" for reason, actions in OFFERED.items() for action in actions)
    for message in _MESSAGES:
        schema = getattr(planward, message).model_json_schema(mode="serialization")
        for name, model in {message: schema, **schema.get("$defs", {})}.items():
            for field, shape in model["properties"].items():
                kinds = (
                    form.get("type") or form.get("$ref", "any").split("/")[-1] for form in shape.get("anyOf", [shape])
                )
                yield f"message {name}.{field}: {' or '.join(kinds)}"


def _written():
    yield from _fields("plan ", planward.ExecutionPlan)
    yield from _fields("setting ", Settings)
    for group, section in (("planward.adapters", "{}.*."), ("planward.models", "models.*({}).")):
        for entry in entry_points(group=group):
            if entry.module.startswith("planward_adapters"):
                yield from _fields(f"setting {section.format(entry.name)}", entry.load())


def _fields(path, hint, above=()):
    if inspect.isclass(hint) and not get_args(hint) and issubclass(hint, BaseModel):
        for name, field in hint.model_fields.items() if hint not in above else ():
            alias = field.validation_alias or name
            names = alias.choices if isinstance(alias, AliasChoices) else [alias]
            yield from (f"{path}{one}" for one in names)
            yield from _fields(f"{path}{names[0]}.", field.annotation, (*above, hint))
    for part in get_args(hint):
        yield from _fields(path, part, above)


def _journal(hint=events.Event):
    if dataclasses.is_dataclass(hint):
        for position, field in enumerate(dataclasses.fields(hint)):
            default = "" if field.default is dataclasses.MISSING else f" = {field.default!r}"
            yield f"journal {_WIRE_NAMES.get(hint, hint.__name__)}[{position:02}] {field.name}{default}"
        for part in get_type_hints(hint).values():
            yield from _journal(part)
    for part in get_args(hint):
        yield from _journal(part)


if __name__ == "__main__":
    kept = FILE.read_text().splitlines() if FILE.exists() else []
    FILE.write_text("".join(f"{fact}\n" for fact in sorted({*kept, *facts()})))  # it never drops a promise
