"""The base of every model that people write by hand."""

import re
from functools import cache
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    StrictInt,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from planward.contracts.errors import Problem, did_you_mean, known_as, quoted

# What other formats call a field, in lower case and with no _ or -. The first that the model has is suggested.
_OTHER_WORDS = {
    "args": "arguments parameters params input inputs with kwargs payload toolinput actioninput toolargs",
    "tool": "action function toolname uses use call task activity operation",
    "id": "name key ref label stepname step",
    "needs": "dependson depends dependencies after requires runafter upstream",
    "when": "if condition runif onlyif",
    "for_each": "loop withitems items each map iterate over",
    "parallel": "concurrency maxconcurrency maxparallel parallelism",
    "retry": "retries maxretries maxattempts attempts retrypolicy retrycount",
    "max": "retries maxretries maxattempts attempts count limit times",
    "backoff": "delay interval wait initialinterval",
    "on_failure": "onerror onfail catch errorhandler continueonerror ignoreerrors",
    "on_success": "next then goto",
    "sleep": "wait delay pause",
    "wait_for": "signal event waitforevent",
    "every": "interval",
    "within": "timeout",
    "requires_approval": "approval needsapproval humanapproval confirm",
    "steps": "tasks actions jobs nodes plan workflow do calls toolcalls",
    "inputs": "input variables vars parameters params args arguments context",
    "outputs": "output result results returns return",
    "plan_id": "id name workflowid",
    "goal": "description objective summary title prompt instructions",
    "allowed_actions": "tools allowedtools actions",
    "deadline": "timeout",
}


class Options(BaseModel):
    """A frozen model that reads `null` as absent and refuses an unknown field with a suggestion."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, defer_build=True)
    # The fields that read "" as absent too. None is a safeguard, which a template with a gap would then switch off.
    may_be_blank: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="wrap")
    @classmethod
    def _explain_errors(cls, data: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if isinstance(data, dict):
            data = {
                name: value
                for name, value in data.items()
                if (value is not None or name not in cls._names()) and (value != "" or name not in cls.may_be_blank)
            }
        try:
            return validate(data)
        except ValidationError as error:
            raise ValidationError.from_exception_data(
                cls.__name__, [cls._reworded(line) for line in error.errors()], hide_input=True
            ) from None

    @classmethod
    @cache
    def _names(cls) -> set[str]:
        """The fields, under every name that they can be written with."""
        names: set[str] = set()
        for name, field in cls.model_fields.items():
            alias = field.validation_alias or name
            names.update(map(str, alias.choices) if isinstance(alias, AliasChoices) else [str(alias)])
        return names

    @classmethod
    def _reworded(cls, line: ErrorDetails) -> InitErrorDetails:
        if line["type"] == "extra_forbidden":
            name = line["loc"][-1]
            hint = known_as(name, _OTHER_WORDS, cls._names()) or did_you_mean(name, cls._names())
            message = f"There is no field {quoted(name)}.{hint}"
            if name in cls._names():
                message = f"{quoted(name)} repeats a field that is given under another name. Keep one."
        else:
            message = sentence(line)
        reworded = PydanticCustomError("invalid", "{message}", {"message": message})
        return {"type": reworded, "loc": line["loc"], "input": line["input"]}


def sentence(line: ErrorDetails) -> str:
    """One of pydantic's errors, in words that need no knowledge of Python."""
    match line["type"]:
        case "missing":
            return "This field is required."
        case "model_type" | "dict_type" | "model_attributes_type":
            return "Input should be an object."
        case _:
            message = line["msg"].removeprefix("Value error, ")
            return message if message.endswith((".", "?")) else f"{message}."


def problems_in(error: ValidationError) -> list[Problem]:
    return [Problem(line["loc"], sentence(line)) for line in error.errors()]


def _number_as_text(value: object) -> object:
    return str(value) if isinstance(value, int) and not isinstance(value, bool) else value


def _as_whole(value: object) -> object:
    if isinstance(value, str) and re.fullmatch(r"0|[1-9][0-9]{0,17}", value):
        return int(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


# Programs also write 2.0, and the environment gives "2". Unlike pydantic's lax int, it takes no true.
Count = Annotated[StrictInt, Field(ge=0), BeforeValidator(_as_whole)]
Positive = Annotated[StrictInt, Field(ge=1), BeforeValidator(_as_whole)]

# An id or a version, which YAML and language models often write as a number.
Label = Annotated[str, BeforeValidator(_number_as_text, json_schema_input_type=str | int)]
ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)  # for a list of texts
