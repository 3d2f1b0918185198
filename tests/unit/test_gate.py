import asyncio
from datetime import timedelta

import pytest
from pydantic import BaseModel

from planward import InvalidArgs, NotFound, Rejected, Tool, Unauthorized, Unavailable
from planward.machine.ports import Arguments, Refusal
from planward.payloads import Redacted, Redactor
from planward.tools.gate import Gate
from planward.tools.registry import Registry

SECRET = "top/secret+1"
MATCH = "${found}.filter(p, p.ref == ${args.ref})"
OURS, THEIRS = {"id": 1, "ref": "a"}, {"id": 2, "ref": "b"}


class Paid(BaseModel):
    id: int


def gate(reply=None, output=None, **policy):
    """Both tools give the reply, or raise it."""

    def call(args, ctx):
        if isinstance(reply, BaseException):
            raise reply
        return reply

    shape = {"properties": {"ref": {"type": "string"}}}
    tools = [Tool("pay", call, input=shape, output=output, **policy), Tool("find", call, input=shape, effect="read")]
    return Gate(Registry(tools, {}), Redactor([SECRET, "short"]))


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (Unavailable(), "unavailable"),
        (InvalidArgs(), "invalid_args"),
        (Rejected(), "rejected"),
        (NotFound(), "not_found"),
        (Unauthorized(), "unauthorized"),
        (TimeoutError(), "timeout"),
        (ConnectionRefusedError(), "error"),
        (SystemExit(0), "error"),
        (asyncio.CancelledError(), "error"),
        (ExceptionGroup("one of several calls", [Rejected()]), "error"),
    ],
)
def test_only_the_five_exceptions_say_that_nothing_happened(perform, error, kind):
    assert perform(gate(error), "pay").kind == kind


@pytest.mark.parametrize(
    ("given", "seconds"), [(2, 2), (timedelta(minutes=1), 60), ("9", 0), (float("nan"), 0), (float("inf"), 315360000)]
)
def test_retry_after(perform, given, seconds):
    assert perform(gate(Unavailable(retry_after=given)), "pay").retry_after == seconds


@pytest.mark.parametrize("reply", [Paid(id=1), {"id": 1}])
def test_a_good_reply(perform, reply):
    outcome = perform(gate(reply, Paid), "pay")
    assert (outcome.kind, outcome.output) == ("success", {"id": 1})


def test_a_reply_that_breaks_the_contract_is_kept_for_a_person(perform):
    outcome = perform(gate({"id": "1"}, Paid), "pay")
    assert (outcome.kind, outcome.output) == ("invalid_output", {"id": "1"})
    assert outcome.message == "output.id: Input should be a valid integer."


@pytest.mark.parametrize(
    ("reply", "why"),
    [({"a": object()}, "not JSON data"), ([float("nan")], "not a JSON number"), (["é" * 500_000], "1,000,004 bytes")],
)
def test_a_reply_that_cannot_be_stored_is_dropped(perform, reply, why):
    outcome = perform(gate(reply), "pay")
    assert (outcome.kind, outcome.output) == ("invalid_output", None)
    assert why in outcome.message


@pytest.mark.parametrize(
    ("match", "reply", "kind"),
    [
        (None, OURS, "success"),
        (None, NotFound(), "absent"),
        (None, [], "ambiguous"),
        (None, [OURS], "ambiguous"),
        (None, None, "ambiguous"),
        (None, {}, "ambiguous"),
        (None, {"count": 0, "rows": []}, "ambiguous"),
        (None, {"object": "list", "data": []}, "ambiguous"),
        ("${found.data}.filter(p, p.id == 1)", {"data": [THEIRS], "has_more": True}, "ambiguous"),
        ("${found.data}.filter(p, p.id == 1)", {"data": [THEIRS], "has_more": False}, "absent"),
        (MATCH, [{"id": 1, "ref": Redacted("[redacted]")}], "ambiguous"),
        (None, {"ref": "a"}, "misfit"),
        (None, Unauthorized(), "unauthorized"),
        (MATCH, [THEIRS, OURS], "success"),
        (MATCH, [THEIRS], "absent"),
        (MATCH, [], "absent"),
        (MATCH, [OURS, OURS], "ambiguous"),
        (MATCH, [{"id": 1}], "ambiguous"),
        (MATCH, None, "ambiguous"),
        (MATCH, "<html>", "ambiguous"),
        (MATCH, NotFound(), "not_found"),
        (MATCH, TimeoutError(), "timeout"),
        ("${found}.exists(p, true)", [], "ambiguous"),
    ],
)
def test_a_lookup_says_absent_only_when_it_is_sure(perform, match, reply, kind):
    looking = gate(reply, Paid, lookup={"tool": "find", "match": match})
    outcome = perform(looking, "find", purpose="lookup", about="pay", scope={"args": {"ref": "a"}})
    assert outcome.kind == kind
    assert kind != "success" or outcome.output == OURS


@pytest.mark.parametrize(
    ("expect", "reply", "kind"),
    [
        (None, THEIRS, "success"),
        (None, NotFound(), "unmet"),
        (None, [], "unmet"),
        (None, {"count": 0, "rows": []}, "unmet"),
        (None, {"id": 1, "items": []}, "success"),
        ("${found.id} == ${output.id}", OURS, "success"),
        ("${found.id} == ${output.id}", THEIRS, "unmet"),
        ("${found.id} == ${output.id}", {}, "unmet"),
        ("${found.id}", OURS, "unmet"),
        ("true", Unavailable(), "unavailable"),
    ],
)
def test_verification(perform, expect, reply, kind):
    verifying = gate(reply, verify={"tool": "find", "expect": expect})
    assert perform(verifying, "find", purpose="verify", about="pay", scope={"output": OURS}).kind == kind


def test_the_operators_templates_are_filled_in_and_checked():
    found = gate(idempotency_key="${args.ref}", lookup={"tool": "find", "args": {"ref": "${key}"}})
    args = found.read("pay", {"ref": "7"})
    assert [found.operator_key(tool, args) for tool in ("pay", "find")] == ["7", None]
    assert found.follow_up("pay", "lookup", args, {"key": "k"}, legacy=False) == ({"ref": "k"}, None)
    with pytest.raises(Refusal, match=r"args\.ref"):
        found.read("find", *found.follow_up("pay", "lookup", args, {"key": 7}, legacy=False))


def test_the_operators_key_ignores_the_order_of_fields():
    found = gate(idempotency_key="pay ${args}")
    spellings = (Arguments(args, args) for args in ({"a": 1, "b": 2}, {"b": 2, "a": 1}))
    assert {found.operator_key("pay", args) for args in spellings} == {'pay {"a":1,"b":2}'}


def test_secrets_leave_replies_in_every_spelling(perform):
    reply = {SECRET: [f"Bearer {SECRET}", "?t=top%2Fsecret%2B1", r"top\/secret+1", "short", 1]}
    expected = {"[redacted]": ["Bearer [redacted]", "?t=[redacted]", "[redacted]", "short", 1]}
    assert perform(gate(reply), "pay").output == expected


def test_a_message_is_redacted_before_it_is_cut(perform):
    assert perform(gate(Rejected("\ud800" + "x" * 1994 + SECRET)), "pay").message == "?" + "x" * 1994 + "[reda"
