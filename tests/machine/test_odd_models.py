"""Models that keep, make up or hide their values in less usual ways."""

import dataclasses
from decimal import Decimal
from functools import cached_property
from itertools import count
from typing import Annotated, Any, Literal
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field, PlainSerializer, PrivateAttr, SecretStr, model_validator
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypeAliasType

from support.shop import ANYTHING, Shop

Cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]


class Freeze(BaseModel):
    kind: Literal["freeze"] = "freeze"


class Close(BaseModel):
    kind: Literal["close"] = "close"


class Tagged(BaseModel):
    op: Annotated[Freeze | Close, Field(discriminator="kind")]


class Pause(BaseModel):
    days: int = 1


class Stop(BaseModel):
    notify: bool = True


class Untagged(BaseModel):
    op: Pause | Stop


class OwnInit(BaseModel):
    _cents: int = 0

    def __init__(self, cents):
        super().__init__()
        self._cents = cents


@dataclasses.dataclass
class Price:
    euros: dataclasses.InitVar[int]

    def __post_init__(self, euros):
        self.cents = euros * 100


class Money:
    def __init__(self, text):
        self.amount = Decimal(text)


class Priced(BaseModel):
    price: Price | None = None
    money: Annotated[str, AfterValidator(Money), PlainSerializer(lambda money: f"{money.amount:.2f}")] | None = None


@pytest.mark.parametrize(
    ("model", "one", "other"),
    [
        (Tagged, {"op": {"kind": "freeze"}}, {"op": {"kind": "close"}}),
        (Tagged.model_json_schema(), {"op": {"kind": "freeze"}}, {"op": {"kind": "close"}}),
        (Untagged, {"op": {"days": 1}}, {"op": {"notify": True}}),
        (OwnInit, {"cents": 1}, {"cents": 2}),
        (Priced, {"price": {"euros": 1}}, {"price": {"euros": 2}}),
        (Priced, {"money": "0.001"}, {"money": "0.004"}),
    ],
)
def test_different_calls_are_not_taken_for_one(model, one, other):
    shop = Shop(model, idempotency_key="${args}")
    steps = [shop.pay(**args) for args in (one, other, one)]
    assert [step.deduplicated for step in steps] == [False, False, True]


class ObjectId:
    def __init__(self, text=None):
        self.text = text or uuid4().hex

    def __str__(self):
        return self.text


class Document(BaseModel, arbitrary_types_allowed=True):
    id: SkipJsonSchema[ObjectId] = Field(default_factory=ObjectId)
    folder: UUID = Field(default_factory=uuid4)
    code: list[int] = Field(default_factory=lambda lengths=count(1): [0] * next(lengths))  # noqa: B008
    tags: set[UUID] = Field(default_factory=lambda: {uuid4()})

    @cached_property
    def path(self):
        return f"/{self.folder}/{self.id}/{self.code}/{self.tags}"

    @model_validator(mode="after")
    def _has_a_path(self):
        assert self.path
        return self


def test_generated_values_of_any_type_last_through_an_approval_and_a_retry():
    shop = Shop(Document, TimeoutError(), effect="idempotent")
    shop.pay({"requires_approval": True})
    shown = shop.open_cases()[0].effective_args
    shop.resolve("approve")
    assert shop.run().status == "success"
    first, second = shop.args_of()
    assert first.path == second.path and shown["id"] in first.path


class Line(BaseModel):
    order: Any = None
    _order: Any = None


class Order(BaseModel):
    lines: list[Line] = []
    again: str = ""
    _handlers: dict = PrivateAttr(default_factory=lambda: {int: print})

    @model_validator(mode="after")
    def _link(self):
        for line in self.lines:
            line._order = line.order = self
        del self.again
        return self


class Nothing(BaseModel):
    pass


FILTER = {"properties": {"not": {"$ref": "#", "default": {}}}}


@pytest.mark.parametrize(("model", "args"), [(Nothing, {}), (Order, {"lines": [{}, {}]}), (FILTER, {"not": {}})])
def test_a_model_with_no_field_a_cycle_or_a_missing_attribute_is_called(model, args):
    assert Shop(model, TimeoutError(), effect="idempotent").pay(**args).status == "success"


def test_an_old_plan_does_not_change_a_new_default():
    class Account(BaseModel, frozen=True):
        iban: str

    class Before(BaseModel):
        to: Account = Account(iban="old")

    class After(BaseModel):
        to: Account = Account(iban="new")

    shop = Shop(Before)
    shop.pay({"requires_approval": True})
    shop.deploy(After)
    shop.resolve("approve")
    shop.run()
    shop.pay()
    assert [args.to.iban for args in shop.args_of()] == ["old", "new"]


def test_a_reviewer_sees_no_secret_however_it_is_declared():
    class Login(BaseModel, populate_by_name=True):
        hidden: SkipJsonSchema[SecretStr] = SecretStr("s3cret 1")
        aliased: TypeAliasType("Key", SecretStr) = Field(default_factory=lambda: SecretStr("s3cret 2"))
        by_name: SecretStr = Field(alias="ByName")
        _code: str = PrivateAttr(default_factory=lambda: f"s3cret {uuid4()}")

    shop = Shop(Login)
    shop.pay({"requires_approval": True}, by_name="s3cret 3")
    assert "s3cret" not in shop.open_cases()[0].model_dump_json()


class Payment(BaseModel):
    order: str = ""
    amount: Cents
    fee: Cents = 30


class Body(BaseModel):
    body: Payment


@pytest.mark.parametrize("same_if", [None, ["body.order"]])
@pytest.mark.parametrize("body", ["${args.body}", {"amount": "${args.body.amount}", "fee": "${args.body.fee}"}])
def test_a_lookup_with_the_same_validators_gets_the_calls_values_at_any_depth(body, same_if):
    shop = Shop(Body, TimeoutError(), looks_up=Body, lookup={"tool": "find", "args": {"body": body}}, same_if=same_if)
    shop.pay(body={"amount": 5})
    assert [(args.body.amount, args.body.fee) for args, _ in shop.seen] == [(500, 30)] * 2


def test_a_lookups_own_validator_still_applies_and_bytes_keep_the_models_encoding():
    class Commit(BaseModel, val_json_bytes="hex"):
        sha: bytes
        author: Annotated[str, AfterValidator(str.lower)]

    class Search(BaseModel):
        sha: str
        author: Annotated[str, AfterValidator(lambda name: f"user:{name}")]

    lookup = {"tool": "find", "args": {"sha": "${args.sha}", "author": "${args.author}"}}
    for model, author in ((Search, "user:ida"), (ANYTHING, "ida")):
        shop = Shop(Commit, TimeoutError(), looks_up=model, lookup=lookup)
        shop.pay(sha="DEADBEEF", author="Ida")
        assert dict(shop.args_of("lookup")[0]) == {"sha": "deadbeef", "author": author}
