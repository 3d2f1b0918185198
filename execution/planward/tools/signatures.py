"""A function's signature as pydantic models, so that its arguments are read and compared as any model's are."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import partial, wraps
from inspect import Parameter
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, NamedTuple, NoReturn, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, Field, PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter, create_model
from pydantic.fields import FieldInfo

from planward.contracts.errors import InvalidArgs, quoted
from planward.contracts.files import File
from planward.tools.schemas import Shape
from planward.tools.schemas.model import Returned
from planward.tools.schemas.pydantic_json import json_schema

_EMPTY = Parameter.empty


class Derived(NamedTuple):
    call: Callable[[Any, Any], Any]  # takes an instance of `input`, and the context
    input: type[BaseModel]
    output: Shape | None


def derive(function: Callable[..., Any], context_type: type) -> Derived:
    """Raises ValueError if the function cannot be a tool."""
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ValueError("A tool cannot be a generator. Return a list.")
    signature = inspect.signature(function)
    # The signature is that of the innermost function, and a decorator may have set annotations of its own.
    hints = inspect.get_annotations(function) if inspect.isroutine(function) else {}
    parameters = [
        one.replace(
            annotation=_resolved(hints.get(one.name, one.annotation), function, f"The annotation of {one.name}")
        )
        for one in signature.parameters.values()
    ]
    returns = _resolved(hints.get("return", signature.return_annotation), function, "Its return annotation")
    if parameters and (parameters[0].name, parameters[0].annotation) == ("self", _EMPTY):
        raise ValueError("Nothing would fill `self`. Declare the method of an instance: planward.tool(shop.refund).")
    contexts = {one.name for one in parameters if any(_is_a(hint, context_type) for hint in _members(one.annotation))}
    follows_a_model = len(parameters) == 2 and _holds_the_arguments(parameters[0], returns)
    if follows_a_model and not contexts and _is_context(parameters[1], returns, context_type):
        contexts.add(parameters[1].name)
    arguments = [one for one in parameters if one.name not in contexts]
    is_whole = len(arguments) == 1 and _holds_the_arguments(arguments[0], returns)
    attributes = {one.name: _attribute(one.name) for one in arguments}

    takes_only_a_model = is_whole and [one.kind for one in parameters] == [Parameter.POSITIONAL_OR_KEYWORD]

    @wraps(function)
    def call(args: Any, ctx: Any) -> Any:
        if takes_only_a_model:
            return function(args)
        values = {name: args if is_whole else getattr(args, attribute) for name, attribute in attributes.items()}
        positional, named = _spread(parameters, values | dict.fromkeys(contexts, ctx), by_position=is_whole)
        return function(*positional, **named)

    return Derived(call, _bare(arguments[0].annotation) if is_whole else _input(arguments), _output(returns))


def _resolved(annotation: Any, function: Callable[..., Any], what: str) -> Any:
    """One at a time, so that an error can name the parameter."""
    home = inspect.unwrap(function.func if isinstance(function, partial) else function)
    names = getattr(home, "__globals__", None) or getattr(inspect.getmodule(home), "__dict__", {})
    generics = {one.__name__: one for one in getattr(home, "__type_params__", ())}
    try:
        holder = SimpleNamespace(__annotations__={"it": annotation})
        return get_type_hints(holder, names, generics or None, include_extras=True)["it"]
    except Exception as error:
        raise ValueError(f"{what} cannot be read: {error}. Define or import it above the function.") from None


def _is_context(second: Parameter, returns: Any, context_type: type) -> bool:
    """After a model, release 1 gave the context whatever the annotation."""
    if second.kind is Parameter.VAR_KEYWORD:
        return False
    name = second.name.lstrip("_")
    if name in ("ctx", ""):
        return True
    return _release_1_allowed(returns) and (name == "context" or _could_describe(second, context_type))


def _release_1_allowed(returns: Any) -> bool:
    return _is_a(_bare(returns), BaseModel) or _bare(returns) is type(None)


def _could_describe(parameter: Parameter, context_type: type) -> bool:
    """Whether its type has no form in JSON, or takes anything, or has only fields that the context has."""
    if _fault(partial(_model, [parameter])):
        return True
    known = {*context_type.__annotations__, *dir(context_type)}
    for hint in _members(parameter.annotation):
        if is_dataclass(hint) and (own := {one.name for one in fields(hint)}) and own <= known:
            return True
        with suppress(Exception):  # whatever a validator of theirs makes of it
            if hint is _EMPTY or type(TypeAdapter(hint).validate_python(object())) is object:
                return True
    return False


def _model(parameters: list[Parameter]) -> type[BaseModel]:
    definitions: dict[str, Any] = {_attribute(one.name): _field(one) for one in parameters}
    return create_model("Arguments", **definitions)


def _input(arguments: list[Parameter]) -> type[BaseModel]:
    if fault := _fault(partial(_model, arguments)):
        name = next((one.name for one in arguments if _fault(partial(_model, [one]))), "an argument")
        raise ValueError(f"JSON cannot give {name} a value of its type. {fault}")
    return _model(arguments)


def _field(parameter: Parameter) -> tuple[Any, Any]:
    hint: Any = Any if parameter.annotation is _EMPTY else parameter.annotation
    default = ... if parameter.default is _EMPTY else parameter.default
    if parameter.kind is Parameter.VAR_POSITIONAL:
        hint, default = list[hint], []
    elif parameter.kind is Parameter.VAR_KEYWORD:
        hint, default = dict[str, hint], {}
    elif default is None and type(None) not in _members(hint) and hint is not Any:  # as in `note: str = None`
        hint = Annotated[_bare(hint) | None, *hint.__metadata__] if get_origin(hint) is Annotated else hint | None
    if _attribute(parameter.name) != parameter.name:
        has_alias = FieldInfo.from_annotated_attribute(hint, default).validation_alias
        hint = hint if has_alias else Annotated[hint, Field(alias=parameter.name)]
    return hint, default


def _attribute(name: str) -> str:
    """A name that a model cannot have for a field becomes the alias of one that no parameter can have."""
    is_reserved = name.startswith(("_", "model_")) or name == "Config" or name in dir(BaseModel) + dir(type(BaseModel))
    return f"argument {name}" if is_reserved else name


def _output(returns: Any) -> Shape | None:
    if _bare(returns) in (_EMPTY, Any, NoReturn):
        return None
    if _bare(returns) is type(None):
        return {"type": "null"}
    if _is_a(_bare(returns), BaseModel):
        return _bare(returns)  # type: ignore[no-any-return]

    def model() -> type[BaseModel]:
        return create_model("Output", __base__=Returned[returns])

    if fault := _fault(model):
        raise ValueError(f"Its return type has no form in JSON. {fault}")
    return model()


def _fault(make_model: Callable[[], type[BaseModel]]) -> str | None:
    try:
        json_schema(make_model(), "validation")
    except (PydanticUserError, PydanticUndefinedAnnotation, TypeError) as error:
        return f"{str(error).splitlines()[0].split('. Set `')[0].rstrip('.')}."  # without advice that is for models
    return None


def _spread(parameters: list[Parameter], values: dict[str, Any], by_position: bool) -> tuple[list[Any], dict[str, Any]]:
    """As a call's positional and keyword arguments."""
    by_position = by_position or any(one.kind is one.VAR_POSITIONAL and values[one.name] for one in parameters)
    keywords = {one.name for one in parameters if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)}
    positional: list[Any] = []
    named: dict[str, Any] = {}
    for one in parameters:
        value = values[one.name]
        if one.kind is one.VAR_POSITIONAL:
            positional += value if isinstance(value, list) else [value]  # `*ctx` gets the context
        elif one.kind is one.VAR_KEYWORD:
            if clashes := keywords & value.keys():  # Python's TypeError would put a write in doubt
                raise InvalidArgs(f"args.{one.name}: {quoted(min(clashes))} is a parameter of its own.")
            named |= value
        elif one.kind is one.POSITIONAL_ONLY or (by_position and one.kind is one.POSITIONAL_OR_KEYWORD):
            positional.append(value)
        else:
            named[one.name] = value
    return positional, named


def _bare(hint: Any) -> Any:
    return get_args(hint)[0] if get_origin(hint) is Annotated else hint


def _members(hint: Any) -> list[Any]:
    hint = _bare(hint)
    return list(map(_bare, get_args(hint))) if get_origin(hint) in (Union, UnionType) else [hint]


def _holds_the_arguments(parameter: Parameter, returns: Any) -> bool:
    """A File is a model too, but stands for one value."""
    hint, kind = _bare(parameter.annotation), parameter.kind
    is_many = kind is Parameter.VAR_KEYWORD or (kind is Parameter.VAR_POSITIONAL and not _release_1_allowed(returns))
    return _is_a(hint, BaseModel) and not _is_a(hint, File) and not is_many


def _is_a(hint: object, base: type) -> bool:
    return inspect.isclass(hint) and issubclass(hint, base)
