"""Models that keep, make up or hide their values in less usual ways."""

import dataclasses
from decimal import Decimal
from functools import cached_property
from itertools import count
from typing import Annotated, Any, Literal
from uuid import UUID, uuid4

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    PlainSerializer,
    PrivateAttr,
    SecretStr,
    computed_field,
    create_model,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypeAliasType

import planward
from planward.contracts.equality import with_private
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


class Mail(BaseModel):
    to: str | None = None
    recipients: list[str] = Field(default_factory=list)

    @model_validator(mode="after")
    def _merge(self):
        self.recipients.append(self.to)
        self.to = self.to[:1]
        return self


class AuditedMail(Mail):
    recipients: list[str] = Field(default_factory=lambda: ["audit"])


class Token(BaseModel, frozen=True):
    card: str | None = None
    token: str = Field(default_factory=lambda: uuid4().hex)

    @model_validator(mode="after")
    def _hide(self):
        vars(self).update(token=self.card, card=None)
        return self


class SaltedToken(BaseModel):
    card: str | None = None
    token: str = ""

    @model_validator(mode="after")
    def _hide(self):
        self.token, self.card = f"{self.card}{uuid4()}", None
        return self


@pytest.mark.parametrize(
    ("model", "one", "other"),
    [
        (Tagged, {"op": {"kind": "freeze"}}, {"op": {"kind": "close"}}),
        (Tagged.model_json_schema(), {"op": {"kind": "freeze"}}, {"op": {"kind": "close"}}),
        (Untagged, {"op": {"days": 1}}, {"op": {"notify": True}}),
        (OwnInit, {"cents": 1}, {"cents": 2}),
        (Priced, {"price": {"euros": 1}}, {"price": {"euros": 2}}),
        (Priced, {"money": "0.001"}, {"money": "0.004"}),
        (Mail, {"to": "ida"}, {"to": "ivo"}),
        (AuditedMail, {"to": "ida"}, {"to": "ivo"}),
        (Token, {"card": "1"}, {"card": "2"}),
        (SaltedToken, {"card": "1"}, {"card": "2"}),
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


def test_generated_values_that_are_made_anew_after_a_refusal_need_no_second_approval():
    shop = Shop(Document, planward.Rejected("No."))
    shop.pay({"requires_approval": True, "on_failure": "escalate"})
    for action in ("approve", "retry"):
        shop.resolve(action)
        shop.run()
    first, second = shop.args_of()
    assert first.path != second.path


def test_a_generated_set_keeps_its_types():
    shop = Shop(Document, TimeoutError(), effect="idempotent")
    shop.pay()
    assert [type(tag) for args in shop.args_of() for tag in args.tags] == [UUID, UUID]


def test_private_ids_and_times_last_through_a_retry_and_a_credential_beside_them_is_not_stored():
    class Request(BaseModel):
        _attempt: int = PrivateAttr(default_factory=lambda: len(shop.seen))
        _day: str = PrivateAttr(default_factory=lambda: f"2031-03-1{len(shop.seen)}")
        _headers: dict = PrivateAttr(default_factory=lambda: {"key": uuid4(), "token": "s3cret", "client": print})

    shop = Shop(Request, TimeoutError(), effect="idempotent")
    shop.pay()
    first, second = shop.args_of()
    assert first == second and "s3cret" not in str(shop.values)


@pytest.mark.parametrize("ticks", [[1, 1], [1, 2]])
def test_a_clock_in_a_validator_gives_one_key_on_every_attempt(ticks):
    class Stamped(BaseModel):
        at: Annotated[int, AfterValidator(lambda _: ticks.pop(0))] = Field(0, validate_default=True)

    ticks = [*ticks, 3, 3, 4, 5, 1, 1]
    gate = Shop(Stamped).gate
    first = gate.read("pay", {})
    for _ in range(3):
        later = gate.read("pay", {}, with_private(first.value))
        assert (later.for_tool.at, later.digests) == (1, first.digests)


def test_a_value_that_cannot_be_kept_fails_and_does_not_ask_for_approval_again():
    class Ticket:
        def __str__(self):
            return vars(self).setdefault("text", uuid4().hex)

    class Booking(BaseModel, arbitrary_types_allowed=True):
        ticket: SkipJsonSchema[Ticket] = Field(default_factory=Ticket)

    shop = Shop(Booking)
    shop.pay({"requires_approval": True})
    shop.resolve("approve")
    assert "args.ticket: The tool cannot be given the value" in shop.run().steps["1"].error.message
    assert (shop.reasons(), shop.seen) == ([], [])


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


def looked_up(model, lookup, args, **paths):
    """A call that loses its reply, and the lookup of it."""
    template = {name: f"${{args.{path}}}" for name, path in paths.items()}
    shop = Shop(model, TimeoutError(), looks_up=lookup, lookup={"tool": "find", "args": template})
    shop.pay(**args)
    return shop


def having(hint, **fields):
    return create_model("In", amount=hint, **fields)


class Aliased(BaseModel, validate_by_name=True):
    amount: Cents = Field(3, alias="Amount")


class Renamed(BaseModel):
    amount: Cents

    @model_validator(mode="before")
    @classmethod
    def _rename(cls, data):
        return {"amount": data["sum"]} if "sum" in data else data


class Labelled(BaseModel):
    amount: Cents
    label: str = ""

    @model_validator(mode="after")
    def _label(self):
        self.label = f"of {self.amount}"
        return self


Lower = Annotated[str, AfterValidator(str.lower)]
Suffixed = Annotated[str, AfterValidator(lambda name: f"{name}-{uuid4()}")]
OtherCents = Annotated[int, AfterValidator(lambda euros: 100 * euros)]
QUERY = AfterValidator(lambda value: f"is:{value}")


@pytest.mark.parametrize(
    ("model", "args", "path", "lookup"),
    [
        (Aliased, {"amount": 5}, "Amount", having(Cents)),
        (Aliased, {}, "Amount", Aliased),
        (Renamed, {"sum": 5}, "amount", having(Cents)),
        (Renamed, {"sum": 5}, "amount", having(OtherCents)),
        (Renamed, {"sum": 5}, "amount", having(int)),
        (Labelled, {"amount": 5}, "amount", Labelled),
        (having(Suffixed), {"amount": "db"}, "amount", having(Suffixed)),
        (having(Suffixed), {"amount": "db"}, "amount", having(Lower)),
        (having(Lower), {"amount": "IDA"}, "amount", having(Lower)),
        (having(Cents), {"amount": 5}, "amount", Renamed),
    ],
)
def test_a_lookup_asks_for_the_value_that_was_written(model, args, path, lookup):
    shop = looked_up(model, lookup, args, amount=path)
    [written], [asked] = shop.args_of(), shop.args_of("lookup")
    assert (asked.amount, shop.status().status) == (written.amount, "success")


@pytest.mark.parametrize(
    ("model", "given", "lookup"),
    [
        (having(Cents), {"amount": 5}, having(Annotated[int, QUERY])),
        (Renamed, {"sum": 5}, having(Annotated[int, QUERY])),
        (having(Lower), {"amount": "IDA"}, having(Annotated[Lower, QUERY])),
        (having(Suffixed), {"amount": "db"}, having(Annotated[str, QUERY])),
        (having((Lower, Field(default_factory=lambda: uuid4().hex))), {}, having(Annotated[Lower, QUERY])),
    ],
)
def test_a_validator_that_only_the_lookup_has_is_applied_to_that_value(model, given, lookup):
    shop = looked_up(model, lookup, given, amount="amount")
    assert [args.amount for args in shop.args_of("lookup")] == [f"is:{shop.args_of()[0].amount}"]


@pytest.mark.parametrize(
    ("model", "given", "lookup", "name"),
    [
        (having(Cents), {"amount": 5}, having(Annotated[Cents, QUERY]), "amount"),
        (having(Suffixed), {"amount": "db"}, having(Annotated[Suffixed, QUERY]), "amount"),
        (having(Cents), {"amount": 5}, Renamed, "sum"),
        (Renamed, {"sum": 5}, Labelled, "amount"),
    ],
)
def test_a_lookup_that_may_ask_for_another_value_is_not_made(model, given, lookup, name):
    shop = looked_up(model, lookup, given, **{name: "amount"})
    assert (len(shop.seen), shop.reasons()) == (1, ["in_doubt"])
    assert "Both tools' models change this value" in shop.open_cases()[0].error.message


def test_a_computed_field_is_looked_up_only_if_it_has_one_value():
    class Referenced(BaseModel):
        @computed_field(alias="ref")
        @cached_property
        def reference(self) -> UUID:
            return uuid4()

        @computed_field
        @property
        def nonce(self) -> UUID:
            return uuid4()

    shop = looked_up(Referenced, ANYTHING, {}, ref="ref")
    assert shop.args_of("lookup") == [{"ref": str(shop.args_of()[0].reference)}]
    shop = looked_up(Referenced, ANYTHING, {}, nonce="nonce")
    assert (len(shop.seen), shop.reasons()) == (1, ["in_doubt"])
