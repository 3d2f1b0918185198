"""A call's arguments have one meaning, to every reader and on every attempt."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    Field,
    PrivateAttr,
    SecretStr,
    create_model,
    model_validator,
)

import planward
from planward.contracts.values import digest
from planward.machine import events as e
from planward.machine.effects.idempotency import UPGRADE
from planward.tools.hooks import Hook
from support.scripted_model import FINISH, calling
from support.shop import ANYTHING, SECRET, Shop


class Refund(BaseModel):
    email: Annotated[str, AfterValidator(str.lower)] = Field("", validation_alias=AliasChoices("email", "mail"))
    amount: Decimal = Decimal(1)
    currency: str = "EUR"
    reason: str = ""
    seats: set[str] = set()
    at: datetime | None = None


class Record(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    data: bytes = b""


def follow_up(tool="find", **args):
    return {"tool": tool, "args": {name: f"${{args.{path}}}" for name, path in args.items()}}


# Who sees the value


@pytest.mark.parametrize("name", ["email", "mail"])
def test_a_lookup_and_an_undo_get_what_the_tool_was_given(name):
    paths = {"email": name, "currency": "currency"}
    shop = Shop(Refund, TimeoutError(), lookup=follow_up(**paths), undo=follow_up("void", **paths))
    assert shop.pay(**{name: "Ida@Example.com"}).status == "success"
    shop.steer("roll_back")
    shop.run()
    assert shop.args_of("lookup") == shop.args_of("undo") == [{"email": "ida@example.com", "currency": "EUR"}]
    assert len(shop.args_of()) == 1


def test_a_lookups_match_compares_decimals_as_numbers():
    match = "${found}.filter(one, one.amount == ${args.amount})"
    shop = Shop(Refund, TimeoutError(), lookup={"tool": "find", "match": match})
    shop.found = [{"amount": "19.9"}, {"amount": "19.91"}]
    assert shop.pay(amount="19.90").output == {"amount": "19.9"}


def test_rules_budgets_and_hooks_see_validated_values_and_defaults():
    calls = []
    rule = {"name": "r", "tool": "pay", "when": "${args.currency} != 'EUR' || has(${args}.mail)", "then": "deny"}
    budget = {"name": "b", "tool": "pay", "sum": "${args.amount}", "max": "0.3", "per": "1h"}
    hooks = [Hook("before", calls.append), Hook("after", lambda call, output: calls.append(call))]
    shop = Shop(Refund, controls={"rules": [rule], "budgets": [budget]}, hooks=hooks)
    assert [shop.pay(email="IDA", amount=amount).status for amount in ("0.10", 0.2)] == ["success"] * 2
    expected = {"email": "ida", "amount": "0.10", "currency": "EUR", "reason": "", "seats": [], "at": None}
    assert [call.args for call in calls[:2]] == [expected] * 2
    assert "has 0.00 left" in shop.pay(amount="0.01").error.message
    assert {shop.pay(**args).error.message for args in ({"currency": "USD"}, {"mail": "x"})} == {
        "The rule r denies the call."
    }


def test_a_reviewer_sees_the_value_beside_what_was_given_and_no_secret():
    class Login(Record):
        password: SecretStr = Field(default_factory=lambda: SecretStr(uuid4().hex))

    shop = Shop(Login)
    shop.pay({"requires_approval": True})
    [case] = shop.open_cases()
    shop.resolve("approve", args={})
    shop.run()
    assert (case.args, case.effective_args) == ({}, {"id": str(shop.args_of()[0].id), "data": "", "password": "•••"})


# Made once


def test_what_a_validator_or_a_private_attribute_makes_up_is_made_once():
    class Order(BaseModel):
        ref: str | None = None
        _token: UUID = PrivateAttr(default_factory=uuid4)
        _credential: str = PrivateAttr("never stored")

        @model_validator(mode="after")
        def _named(self):
            self.ref = self.ref or uuid4().hex
            return self

    shop = Shop(Order, TimeoutError(), effect="idempotent")
    shop.pay({"idempotency_key": "k"})
    first, second = shop.args_of()
    assert (first.ref, first._token) == (second.ref, second._token)
    assert "never stored" not in str(shop.values)
    assert shop.pay({"idempotency_key": "k"}, ref=None).deduplicated


def test_a_salted_hash_does_not_make_two_passwords_equal():
    class Account(BaseModel):
        password: Annotated[str, AfterValidator(lambda text: uuid4().hex)]

    shop = Shop(Account, idempotency_key="one")
    assert [shop.pay(password=text).status for text in "aab"] == ["success", "success", "failed"]


def test_a_default_that_a_deploy_changes_stays_for_the_repeat():
    class Later(Refund):
        currency: str = "USD"

    shop = Shop(Refund, effect="keyed")
    shop.submit({"tool": "pay"})
    shop.play("timeout")
    shop.deploy(Later, effect="keyed")
    shop.run()
    assert [(args.currency, args.model_fields_set) for args in shop.args_of()] == [("EUR", set())]


def test_a_call_in_doubt_is_not_repeated_with_another_value():
    class Later(Record):
        id: int = 0

    shop = Shop(Record, effect="idempotent")
    shop.submit({"tool": "pay"})
    shop.play("timeout")
    shop.deploy(Later, effect="idempotent")
    shop.run()
    assert (shop.args_of(), shop.reasons()) == ([], ["in_doubt"])


def test_an_approval_does_not_cover_an_argument_that_a_deploy_adds():
    class Later(Refund):
        fee: int = 500

    shop = Shop(Refund)
    shop.pay({"requires_approval": True})
    shop.deploy(Later)
    for _ in range(2):
        assert not shop.args_of()
        shop.resolve("approve")
        shop.run()
    assert len(shop.args_of()) == 1


@pytest.mark.parametrize("change", [{}, {"currency": (str, "GBP")}, {"fee": (int, 500)}])
def test_a_refused_call_is_approved_anew_only_if_a_deploy_has_changed_its_value(change):
    model = create_model("Payment", __base__=(Refund, Record))
    controls = {"rules": [{"name": "two", "tool": "pay", "then": "require_approval", "approvers": 2}]}
    shop = Shop(model, planward.Rejected("No."), controls=controls)
    shop.pay({"on_failure": "escalate"})
    for name in ("rita", "raj"):
        shop.resolve("approve", by=name)
    shop.run()
    shop.deploy(create_model("Later", __base__=model, **change), controls=controls)
    shop.resolve("retry", by="rita")
    shop.run()
    if change:
        assert len(shop.args_of()) == 1 and shop.open_cases()[0].approvals_needed == 2
        for name in ("rita", "raj"):
            shop.resolve("approve", by=name)
    assert shop.run().status == "success" and shop.refold()[0] == shop.states["p"]
    first, second = shop.args_of()
    assert first.id != second.id and all(getattr(second, name) == value for name, (_, value) in change.items())


@pytest.mark.parametrize("currency", ["EUR", "GBP"])
def test_so_is_one_that_its_own_model_refused_before_it_was_sent(currency):
    def is_open(account):
        assert not is_frozen, "It is frozen."
        return account

    is_frozen = False
    model = create_model("Payment", __base__=(Refund, Record), account=Annotated[str, AfterValidator(is_open)])
    shop = Shop(model)
    shop.pay({"requires_approval": True, "on_failure": "escalate"}, account="a")
    shop.resolve("approve")
    is_frozen = True
    assert shop.run().steps["1"].error.kind == "invalid_args"
    is_frozen = False
    shop.deploy(create_model("Later", __base__=model, currency=(str, currency)))
    shop.resolve("retry")
    shop.run()
    if currency == "GBP":
        assert (shop.args_of(), shop.reasons()) == ([], ["approval"])
        shop.resolve("approve")
    assert shop.run().status == "success" and [args.currency for args in shop.args_of()] == [currency]


def test_a_lookup_goes_by_the_journal_when_the_tool_would_refuse_its_arguments_now():
    def unused(email):
        assert not shop.seen, "It is taken."
        return email.lower()

    class Member(BaseModel):
        email: Annotated[str, AfterValidator(unused)]

    shop = Shop(Member, TimeoutError(), lookup=follow_up(email="email"))
    assert (shop.pay(email="IDA").status, shop.args_of("lookup")) == ("success", [{"email": "ida"}])


# Equal arguments


@pytest.mark.parametrize(
    ("key", "one", "same"),
    [
        ("${args.seats}", {"seats": ["a", "b"]}, {"seats": ["b", "a", "b"]}),
        ("${args.amount}", {"amount": "19.90"}, {"amount": 19.9}),
        ("${args.amount}", {"amount": 100}, {"amount": "1E+2"}),
        ("${args.at}", {"at": "2031-03-30T09:00:00Z"}, {"at": "2031-03-30T11:00:00+02:00"}),
        ("${args.email} ${args.currency}", {"mail": "IDA"}, {"email": "ida", "currency": "EUR"}),
    ],
)
def test_one_key_for_two_spellings(key, one, same):
    shop = Shop(Refund, idempotency_key=key)
    assert [shop.pay(**args).deduplicated for args in (one, same)] == [False, True]


def test_a_json_schema_says_what_is_equal_too_but_its_defaults_are_not_sent():
    line = {"properties": {"count": {"type": "integer"}, "unit": {"default": "kg"}}}
    fields = {"lines": {"items": {"anyOf": [{"$ref": "#/$defs/line"}, {"type": "null"}]}, "uniqueItems": True}}
    fields |= {name: {"format": name} for name in ("date-time", "uuid", "decimal")}
    shop = Shop({"properties": fields, "$defs": {"line": line}}, idempotency_key="${args}")
    one = {"lines": [{"count": 1.0}, {"count": 2}], "date-time": "2031-03-30T09:00:00Z", "uuid": "AB", "decimal": "1.0"}
    same = {"date-time": "2031-03-30T11:00:00+02:00", "uuid": "ab", "decimal": "1"}
    same["lines"] = [{"count": 2, "unit": "kg"}, {"count": 1}]
    assert [shop.pay(**args).deduplicated for args in (one, same, one | {"lines": []})] == [False, True, False]
    assert repr(shop.args_of()[0]["lines"]) == "[{'count': 1}, {'count': 2}]"
    assert "may have been rounded" in shop.pay(lines=[{"count": 1e17}]).error.message


def test_an_object_default_is_equal_to_leaving_it_out():
    class Options(BaseModel):
        speed: str = "normal"

    class Shipment(BaseModel):
        options: Options = Options()

    for model in (Shipment, Shipment.model_json_schema()):
        shop = Shop(model, idempotency_key="${args}")
        calls = ({}, {"options": {"speed": "normal"}}, {"options": {}}, {"options": {"speed": "fast"}})
        assert [shop.pay(**args).deduplicated for args in calls] == [False, True, True, False]


def test_every_digit_of_a_json_schemas_instant_counts():
    shop = Shop({"properties": {"at": {"format": "date-time"}}}, idempotency_key="${args.at}")
    times = ("09:00:00.0000001Z", "09:00:00.0000009Z", "11:00:00.000000100+02:00", "09:00:00.000000000Z", "09:00:00Z")
    assert [shop.pay(at=f"2031-03-30T{time}").deduplicated for time in times] == [False, False, True, False, True]


def test_a_deploy_that_adds_an_optional_field_changes_no_key():
    class Later(Refund, Record):
        note: str | None = None

    shop = Shop(Refund, idempotency_key="${args}")
    shop.pay(amount="5.0")
    shop.deploy(Later, idempotency_key="${args}")
    assert shop.pay(amount=5, note=None).deduplicated


def test_same_if_names_what_counts():
    shop = Shop(Refund, idempotency_key="${args.email}", same_if=["email", "amount"])
    assert [shop.pay(email="ida", reason=reason).deduplicated for reason in ("broken", "damaged")] == [False, True]
    assert shop.pay(email="ida", amount=2).error.kind == "key_conflict"
    shop = Shop(ANYTHING, idempotency_key="${args}", same_if=["body.lines.sku"])
    calls = ({"lines": [{"sku": sku, "note": note}], "note": note} for sku, note in ("a1", "a2", "b2"))
    assert [shop.pay(body=body).deduplicated for body in calls] == [False, True, False]
    with pytest.raises(
        planward.PlanwardError, match=r'same_if\[0\]: pay has no argument "emial". Did you mean "email"'
    ):
        Shop(Refund, same_if=["emial"])


class Order(BaseModel):
    order_id: int = Field(alias="orderId")


@pytest.mark.parametrize(
    ("hint", "wrap"),
    [(Order | None, dict), (Order | Record, dict), (list[Order] | None, lambda order: [order])],
)
def test_same_if_is_checked_through_unions_and_lists(hint, wrap):
    model = create_model("In", body=hint)
    for wrong in ("body.order_id", "body.0.orderId", "body.orderId.x"):
        with pytest.raises(planward.PlanwardError, match="has no argument"):
            Shop(model, same_if=[wrong])
    shop = Shop(model, idempotency_key="${args}", same_if=["body.orderId"])
    assert [shop.pay(body=wrap({"orderId": n})).deduplicated for n in (1, 2, 1)] == [False, False, True]


def test_same_if_over_nothing_but_generated_values_does_not_make_all_calls_equal():
    shop = Shop(Record, idempotency_key="${args}", same_if=["id"])
    assert [shop.pay(data=data).deduplicated for data in ("AAAA", "BBBB", "AAAA")] == [False, False, True]


@pytest.mark.parametrize("key", ["one", "${args.amount}"])
def test_an_amended_call_matches_what_was_asked_and_what_was_sent(key):
    shop = Shop(Refund, idempotency_key=key)
    shop.pay({"requires_approval": True}, amount=500)
    shop.resolve("approve", args={"amount": 300})
    shop.run()
    assert [shop.pay(amount=amount).deduplicated for amount in ("500.0", "300.0")] == [True, True]
    assert [args.amount for args in shop.args_of()] == [300]


def agent(shop, *calls, **fields):
    shop.said += [*(calling(("pay", args)) for args in calls), FINISH]
    turn = {"goal": "Pay", "allowed_actions": ["pay"], "max_writes": 2, "output_rules": {"paid": {"action": "pay"}}}
    shop.submit({"agent": turn, **fields})
    return shop.run()


def test_an_agent_that_spells_a_call_otherwise_gets_the_first_result_and_keeps_its_writes():
    shop = Shop(Refund, same_if=["amount", "currency"])
    status = agent(shop, {"amount": 5}, {"amount": "5.00", "currency": "EUR", "reason": "again"}, {"amount": 6})
    assert [args.amount for args in shop.args_of()] == [5, 6]
    assert (status.status, status.steps["1[1]"].output) == ("success", status.steps["1[0]"].output)


def test_nobody_is_asked_twice_about_two_spellings_of_an_agents_call():
    shop = Shop(Refund)
    agent(shop, {"amount": 5}, {"amount": 5.0, "currency": "EUR"}, requires_approval=True)
    shop.resolve("reject")
    shop.said += [FINISH] * 20
    shop.run()
    assert ("approval" in shop.reasons(), shop.args_of()) == (False, [])


# Whole or refused


def test_text_that_a_validator_has_broken_is_refused():
    class Post(BaseModel):
        text: Annotated[str, AfterValidator(lambda text: text + "\ud83d")]

    error = Shop(Post).pay(text="cut").error
    assert error.kind == "invalid_args" and "args.text: The text has half of a surrogate pair" in error.message


def test_a_reference_in_an_amendment_is_refused_unless_the_plan_wrote_it():
    shop = Shop(Refund)
    args = {"email": "${steps.1.output.gone}", "reason": "for ${steps.1.output.id}"}
    shop.submit({"tool": "find"}, {"tool": "pay", "args": args, "on_failure": "escalate"})
    shop.run()
    for amended, why in ((args, "has no value"), ({"currency": "${steps.1.output.id}"}, "takes no reference")):
        with pytest.raises(planward.PlanwardError, match=why):
            shop.resolve("retry", args=amended)
    shop.resolve("retry", args=args | {"email": "${name}", "currency": "$${inputs.x}"})
    shop.run()
    assert [(sent.email, sent.reason, sent.currency) for sent in shop.args_of()] == [
        ("${name}", "for 1", "${inputs.x}")
    ]


def test_data_that_looks_like_a_reference_stays_data_through_an_amendment():
    shop = Shop(Refund)
    shop.found = {"text": "${inputs.secret}"}
    step = {"tool": "pay", "args": {"reason": "${steps.1.output.text}"}, "requires_approval": True}
    shop.submit({"tool": "find"}, step, inputs={"secret": "s"})
    shop.run()
    shop.resolve("approve", args=shop.open_cases()[0].args | {"amount": 2})
    shop.run()
    assert shop.args_of()[0].reason == "${inputs.secret}"


def test_what_a_reviewer_leaves_masked_in_an_output_keeps_its_value():
    shop = Shop(Refund, sensitive=["card"])
    shop.submit({"tool": "pay"})
    shop.report(shop.next_call(), "invalid_output", output={"card": "4242"})
    shop.resolve("done", output=shop.open_cases()[0].output | {"id": 1})
    assert shop.status().steps["1"].output == {"card": "4242", "id": 1}


@pytest.mark.parametrize(("text", "sent"), [(f"?t={SECRET}", []), ("A [redacted] name", ["A [redacted] name"])])
def test_an_output_that_has_lost_a_credential_is_not_passed_on(text, sent):
    shop = Shop(Refund)
    shop.found = {"text": text}
    shop.submit({"tool": "find"}, {"tool": "pay", "args": {"reason": "${steps.1.output.text}"}})
    assert (shop.run().status, [args.reason for args in shop.args_of()]) == ("success" if sent else "failed", sent)


# What release 1 stored


def stored_by_release_1(shop, key, args, *principal):
    owner = {"owner": ["nonce", "1"], "plan_id": "old", "args": digest(args), "relied_on_by": None}
    shop.records[f"record:{digest(['pay', key, *principal])}"] = {
        "state": "done",
        "output": "old",
        "verified": None,
        **owner,
    }
    shop.records[UPGRADE] = {"until": shop.now + 100}


@pytest.mark.parametrize(
    ("template", "key", "args"),
    [
        ("${args.email}", "ida", {"email": "IDA"}),
        ("${args.amount}", "19.90", {"amount": "19.90"}),
        ("${args.at}", "2031-03-30T11:00:00+02:00", {"at": "2031-03-30T11:00:00+02:00"}),
        ("in ${args.seats}", 'in ["c","a","e","d","b"]', {"seats": list("abcde")}),
        ("${args}", '{"currency":"EUR","seats":["b","a"]}', {"currency": "EUR", "seats": ["a", "b"]}),
    ],
)
def test_a_key_in_release_1s_spelling_is_found(template, key, args):
    shop = Shop(Refund, idempotency_key=template)
    stored_by_release_1(shop, key, args)
    assert (shop.pay(**args).output, shop.args_of()) == ("old", [])


@pytest.mark.parametrize(
    ("template", "key", "stored", "args"),
    [
        ("${args.amount}", "19.90", {"amount": "19.90"}, {"amount": 19.9}),
        (
            "${args.at}",
            "2031-03-30T14:30:00+05:30",
            {"at": "2031-03-30T14:30:00+05:30"},
            {"at": "2031-03-30T09:00:00Z"},
        ),
    ],
)
def test_a_call_that_release_1_made_in_another_spelling_is_not_made_again(template, key, stored, args):
    shop = Shop(Refund, idempotency_key=template)
    stored_by_release_1(shop, key, stored)
    assert (shop.pay(**args).error.kind, shop.args_of()) == ("key_conflict", [])


def test_a_key_that_release_1_made_of_a_celery_senders_uuid_is_found():
    shop, order = Shop(Refund), UUID(int=7)
    stored_by_release_1(shop, f'x-{{"__type__":"uuid","__value__":{{"hex":"{order.hex}"}}}}', {}, None)
    shop.submit({"tool": "pay", "idempotency_key": "x-${inputs.order}"}, inputs={"order": str(order)})
    assert shop.run().steps["1"].output == "old"


def test_a_person_is_asked_about_a_set_too_large_to_look_for_while_release_1s_keys_last():
    shop = Shop(Refund, idempotency_key="${args.seats}")
    stored_by_release_1(shop, "", {})
    assert (shop.pay(seats=list("abcdefgh")).status, shop.reasons()) == ("escalated", ["approval"])
    shop.resolve("approve")
    assert shop.run().status == "success"
    shop.now += 100
    assert shop.pay(seats=list("stuvwxyz")).status == "success"


def left_in_doubt_by_release_1(shop, args):
    shop.submit({"tool": "pay", "args": args}, stored_in=1)
    intent = e.Intent("old", "pay@1", digest(args), 1, "call", shop.gate.spec("pay@1").effect, "old key")
    for event in (e.Prepared("1", "pay@1", digest(args)), e.Intended("1", intent)):
        shop.decide("p", lambda tx, event=event: (tx.keep(args), tx.emit(event)))
    return shop.run()


def test_a_call_that_release_1_left_in_doubt_is_repeated_as_it_was_sent():
    shop = Shop(Record, TimeoutError(), effect="keyed")
    assert left_in_doubt_by_release_1(shop, {"id": str(UUID(int=1)), "data": "text"}).status == "success"
    assert [(args.data, ctx.idempotency_key, ctx.legacy) for args, ctx in shop.seen] == [(b"text", "old key", True)] * 2
    shop = Shop({"properties": {"n": {"type": "integer"}}}, effect="keyed")
    left_in_doubt_by_release_1(shop, {"n": 1.0})
    assert repr(shop.args_of()) == "[{'n': 1.0}]"


@pytest.mark.parametrize("policy", [{"effect": "idempotent"}, {"lookup": follow_up(id="id")}])
def test_a_default_that_release_1_generated_is_not_generated_again(policy):
    shop = Shop(Record, **policy)
    left_in_doubt_by_release_1(shop, {})
    assert (shop.seen, shop.reasons()) == ([], ["in_doubt"])


def test_a_call_that_release_1_left_in_doubt_is_looked_up_by_its_value():
    shop = Shop(Refund, lookup=follow_up(email="email", at="at"))
    left_in_doubt_by_release_1(shop, {"email": "IDA", "at": datetime(2031, 3, 30, tzinfo=UTC).isoformat()})
    assert shop.args_of("lookup") == [{"email": "ida", "at": "2031-03-30T00:00:00Z"}]
