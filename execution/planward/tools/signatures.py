"""A function's signature as pydantic models, so that its arguments are read and compared as any model's are."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from inspect import Parameter
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, NamedTuple, NoReturn, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, Field, PydanticUndefinedAnnotation, PydanticUserError, create_model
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
    parameters = [
        one.replace(annotation=_resolved(one.annotation, function, f"The annotation of {one.name}"))
        for one in signature.parameters.values()
    ]
    returns = _resolved(signature.return_annotation, function, "Its return annotation")
    if parameters and (parameters[0].name, parameters[0].annotation) == ("self", _EMPTY):
        raise ValueError("Nothing would fill `self`. Declare the method of an instance: planward.tool(shop.refund).")
    contexts = {one.name for one in parameters if any(_is_a(hint, context_type) for hint in _members(one.annotation))}
    if len(parameters) == 2 and _holds_the_arguments(parameters[0]) and _is_context(parameters[1], returns):
        contexts.add(parameters[1].name)
    arguments = [one for one in parameters if one.name not in contexts]
    is_whole = len(arguments) == 1 and _holds_the_arguments(arguments[0])
    attributes = {one.name: _attribute(one.name) for one in arguments}

    @wraps(function)
    def call(args: Any, ctx: Any) -> Any:
        values = {name: args if is_whole else getattr(args, attribute) for name, attribute in attributes.items()}
        positional, named = _spread(parameters, values | dict.fromkeys(contexts, ctx), by_position=is_whole)
        return function(*positional, **named)

    return Derived(call, _bare(arguments[0].annotation) if is_whole else _input(arguments), _output(returns))


def _resolved(annotation: Any, function: Callable[..., Any], what: str) -> Any:
    """One at a time, so that an error can name the parameter."""
    home = inspect.unwrap(function.func if isinstance(function, partial) else function)
    names = getattr(home, "__globals__", None) or getattr(inspect.getmodule(home), "__dict__", {})
    try:
        return get_type_hints(SimpleNamespace(__annotations__={"it": annotation}), names, include_extras=True)["it"]
    except Exception as error:
        raise ValueError(f"{what} cannot be read: {error}. Define or import it above the function.") from None


def _is_context(second: Parameter, returns: Any) -> bool:
    """After a model, release 1 needed no annotation on the context."""
    if second.kind is Parameter.VAR_KEYWORD:
        return False
    hint, gives = _bare(second.annotation), _bare(returns)
    could_be = bool({_EMPTY, Any, object} & set(filter(inspect.isclass, _members(hint))))
    could_be = could_be or getattr(hint, "_is_protocol", False) or second.name.lstrip("_") == "context"
    return second.name.lstrip("_") in ("ctx", "") or (could_be and (_is_a(gives, BaseModel) or gives is type(None)))


def _input(arguments: list[Parameter]) -> type[BaseModel]:
    def model(parameters: list[Parameter]) -> type[BaseModel]:
        fields: dict[str, Any] = {_attribute(one.name): _field(one) for one in parameters}
        return create_model("Arguments", **fields)

    if fault := _fault(partial(model, arguments)):
        name = next((one.name for one in arguments if _fault(partial(model, [one]))), "an argument")
        raise ValueError(f"JSON cannot give {name} a value of its type. {fault}")
    return model(arguments)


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


def _holds_the_arguments(parameter: Parameter) -> bool:
    """A File is a model too, but stands for one value."""
    hint, is_variadic = _bare(parameter.annotation), parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    return _is_a(hint, BaseModel) and not _is_a(hint, File) and not is_variadic


def _is_a(hint: object, base: type) -> bool:
    return inspect.isclass(hint) and issubclass(hint, base)
