"""Plain functions as tools."""

import functools
import socket
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, NewType, Protocol, TypeVar
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, SecretStr, field_serializer
from typing_extensions import TypeAliasType

import planward
from planward.contracts.equality import canonical
from planward.machine.ports import Refusal
from planward.payloads import Redactor
from planward.settings import load_config
from planward.tools.gate import Gate
from planward.tools.registry import Registry

pytestmark = pytest.mark.filterwarnings("error")
UNSET = object()


class Order(BaseModel):
    number: int


class Labelled(Order):
    @field_serializer("number")
    def label(self, number) -> str:
        return f"#{number}"


@dataclass
class Receipt:
    day: date
    amount: Decimal


def gate_of(function):
    return Gate(Registry([planward.Tool("t", function)], {}), Redactor())


def logged(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


def kinds(a: int, /, b=2, *rest: int, c: str = "c", **more: bool):
    return [a, b, rest, c, more]


def reserved(_id: int, json: str, model_config: int, copy=1, schema=2, Config=3, mro=4):
    return [_id, json, model_config, copy, schema, Config, mro]


def fields(from_: Annotated[str, Field(alias="from")], _n: int = Field(5, gt=0, alias="n")):
    return [from_, _n]


def loose(note: str = None, tag: Annotated[str, Field(max_length=2)] = None, mark=UNSET):  # noqa: RUF013
    return [note, tag, mark is UNSET]


@logged
async def quoted(day: "date", ctx: "planward.ToolContext | None" = None) -> "list[int]":
    return [day.day, ctx.attempt]


def nothing() -> None: ...
def scalar(ctx: planward.ToolContext, n: int) -> str:
    return ctx.step_id * n


def receipt(amount: Decimal) -> Receipt:
    return Receipt(date(2026, 1, 5), amount)


def orders(n: int) -> list[Order] | None:
    return [Order(number=n)]


def labelled(n: int) -> dict[str, Labelled | None]:
    return {"last": Labelled(number=n)}


def release_1_named(args: Order, context: dict) -> Order:
    return Order(number=context.attempt)


def nested(order: Order, notify: bool) -> Order:
    return Order(number=order.number + notify)


def whole(args: Order) -> dict:
    return {"n": args.number}


def release_1(args: Order, anything) -> Order:
    return Order(number=anything.attempt)


def release_1_any(args: Annotated[Order, "x"], *, context: Any = None) -> Order:
    return Order(number=context.attempt)


def release_1_starred(*args: Order) -> Order:
    return args[0]


def release_1_rest(args: Order, *rest) -> Order:
    return Order(number=rest[0].attempt)


@pytest.mark.parametrize(
    ("function", "args", "output"),
    [
        (kinds, {"a": 1}, [1, 2, [], "c", {}]),
        (kinds, {"a": 1, "b": [0], "rest": [3, 4], "more": {"a": True}}, [1, [0], [3, 4], "c", {"a": True}]),
        (reserved, {"_id": 7, "json": "j", "model_config": 0, "copy": 9}, [7, "j", 0, 9, 2, 3, 4]),
        (fields, {"from": "x"}, ["x", 5]),
        (fields, {"from": "x", "n": 1}, ["x", 1]),
        (loose, {"note": None, "tag": None}, [None, None, True]),
        (quoted, {"day": "2026-01-05"}, [5, 2]),
        (nothing, {}, None),
        (scalar, {"n": 2}, "stepstep"),
        (functools.partial(scalar, n=1), {}, "step"),
        (receipt, {"amount": "1.50"}, {"day": "2026-01-05", "amount": "1.50"}),
        (orders, {"n": 1}, [{"number": 1}]),
        (labelled, {"n": 1}, {"last": {"number": "#1"}}),
        (release_1_named, {"number": 1}, {"number": 2}),
        (nested, {"order": {"number": 1}, "notify": False}, {"number": 1}),
        (whole, {"number": 1}, {"n": 1}),
        (release_1, {"number": 1}, {"number": 2}),
        (release_1_any, {"number": 1}, {"number": 2}),
        (release_1_starred, {"number": 1}, {"number": 1}),
        (release_1_rest, {"number": 1}, {"number": 2}),
    ],
)
def test_a_function_is_called_with_its_arguments(perform, function, args, output):
    gate = gate_of(function)
    outcome = perform(gate, "t", args)
    assert (outcome.kind, outcome.message, outcome.output) == ("success", "", output)
    assert args.keys() <= gate.listings()["t@1"].input["properties"].keys()


T_co = TypeVar("T_co", covariant=True)


class HasAttempt(Protocol):
    attempt: int


class HasAnswer(Protocol[T_co]): ...


class Unrelated: ...


class Wider(planward.ToolContext): ...


@dataclass
class StandIn:
    plan_id: str
    attempt: int


@pytest.mark.parametrize(
    "hint",
    [
        *(object, object | None, Wider, "Wider | None", HasAttempt, HasAttempt | None, HasAnswer[int], T_co),
        *(Unrelated, StandIn, StandIn | None, NewType("New", planward.ToolContext)),
        *(TypeAliasType("Alias", planward.ToolContext), TypeAliasType("Loose", Any)),
    ],
    ids=str,
)
def test_release_1_gave_the_context_to_a_second_parameter_of_any_name(perform, hint):
    def function(args: Order, call: hint) -> Order:
        return Order(number=call.attempt)

    assert perform(gate_of(function), "t", {"number": 1}).output == {"number": 2}


def test_release_1_read_the_annotations_that_a_decorator_sets(perform):
    function = logged(lambda args, call: Order(number=args.number + call.attempt))
    function.__annotations__ = {"args": Order, "return": Order}
    assert perform(gate_of(function), "t", {"number": 1}).output == {"number": 3}


@pytest.mark.parametrize(
    ("function", "args", "message"),
    [
        (kinds, {"a": "1"}, "args.a: Input should be a valid integer."),
        (kinds, {"a": 1, "mor": {}}, 'args.mor: t has no argument "mor". Did you mean "more"?'),
        (reserved, {"json": "", "model_config": 0}, "args._id: This field is required."),
        (fields, {"from": "x", "n": 0}, "args.n: Input should be greater than 0."),
        (loose, {"tag": "long"}, "args.tag: String should have at most 2 characters."),
        (scalar, {"n": 1, "ctx": {}}, 'args.ctx: t has no argument "ctx".'),
        (nothing, {"a": 1}, 'args.a: t has no argument "a".'),
    ],
)
def test_arguments_are_strict(function, args, message):
    with pytest.raises(Refusal) as caught:
        gate_of(function).read("t", args)
    assert caught.value.fault.message == message


def test_a_keyword_given_twice_is_no_doubt_and_a_wrong_result_is_noticed(perform):
    def wrong() -> list[int]:
        return ["1"]

    assert perform(gate_of(kinds), "t", {"a": 1, "more": {"b": True}}).kind == "invalid_args"
    assert perform(gate_of(wrong), "t").message == "output[0]: Input should be a valid integer."


def test_a_lone_file_is_one_argument():
    def scan(file: planward.File, ctx: planward.ToolContext) -> None: ...

    assert planward.Tool("t", scan).input.json_schema()["required"] == ["file"]


def test_values_equality_and_secrets_are_those_of_the_same_model():
    class Pay(BaseModel):
        amount: Decimal
        pin: SecretStr
        currency: str = "EUR"
        ref: UUID = Field(default_factory=uuid4, alias="_ref")

    def by_model(args: Pay) -> None: ...
    def plain(amount: Decimal, pin: SecretStr, _ref: Annotated[UUID, Field(default_factory=uuid4)], currency="EUR"): ...

    model, function = gate_of(by_model), gate_of(plain)
    first = model.read("t", {"amount": "19.90", "pin": "1"}).value
    same = function.read("t", {"amount": 19.9, "pin": "1", "currency": "EUR"}).value
    assert canonical(same) == canonical(first) != canonical(function.read("t", {"amount": 19, "pin": "1"}).value)
    assert function.read("t", {"amount": "19.90", "pin": "1"}, first).value == first  # with the same UUID
    assert function.registry["t"].sensitive() == ("pin",)


def opaque(n: int, link: socket.socket): ...
def gives_opaque() -> socket.socket: ...
def undefined(n: "Missing"): ...  # noqa: F821
def method(self, n: int): ...
def generator():
    yield


@pytest.mark.parametrize(
    ("function", "why"),
    [
        (opaque, "opaque: JSON cannot give link a value"),
        (gives_opaque, "Its return type has no form in JSON"),
        (undefined, "The annotation of n cannot be read: name 'Missing' is not defined"),
        (method, "Nothing would fill `self`"),
        (generator, "cannot be a generator"),
        (functools.partial(scalar), "needs a name"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_refused_at_once(function, why):
    with pytest.raises(planward.PlanwardError, match=why):
        planward.tool(function)


def test_the_name_is_optional_and_the_function_stays_as_it_was(tmp_path):
    (tmp_path / "planward.yaml").write_text("modules: [bare_tools.py]")
    (tmp_path / "bare_tools.py").write_text(
        """
from __future__ import annotations
import planward
@planward.tool
def refund(order_id: int, cents: int) -> dict: return {"cents": cents}
@planward.tool(effect="read")
def total(): ...
assert refund(1, cents=2) == {"cents": 2}
"""
    )
    registry = load_config(tmp_path / "planward.yaml").gate.registry
    assert {entry.tool.name: entry.policy.effect for entry in registry} == {"refund": "write", "total": "read"}
    assert registry["refund"].tool.input.json_schema()["required"] == ["order_id", "cents"]
