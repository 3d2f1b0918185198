"""Agent turns that share a session."""

import pytest

from planward import PlanwardError
from planward.machine.steps.agent import conversation
from support.rig import LEASE, undo_with
from support.scripted_model import calling
from support.turn import READ, WRITE, Turn

WAITS = "another turn of its session"
TOKENS = {name: f"token-of-{name}-for-tests" for name in ("anna", "omar")}
APPROVAL = {"rules": [{"name": "all", "tool": "t.write", "then": "require_approval"}]}


def agent(text, session="chat", actions=("t.read", "t.write")):
    return {"goal": "Help", "inputs": {"text": text}, "allowed_actions": [*actions], "answer": {}, "session": session}


class Chat(Turn):
    """Plan p is its first turn. With no reply left, the model answers."""

    def __init__(self, *replies, **options):
        super().__init__(*replies, output_rules={}, **agent("a blue teapot") | options)

    def add(self, plan, *, token=None, session="chat", tenant=None, **step):
        self.submit(
            {"id": "a", "agent": agent(f"text of {plan}", session), **step}, plan=plan, token=token, tenant=tenant
        )

    def say(self, plan, **options):
        """What the model was told in a new turn."""
        self.add(plan, **options)
        assert self.run(plan).status == "success"
        return self.heard()

    def try_to_ask(self, plan):
        return self.wake("a", plan) or self.wake(self.states[plan].jobs["a"].active[0], plan)

    def is_woken(self, plan):
        return any(owner == plan and due <= self.now for (owner, _), due in self.timers.items())

    def _answer(self, request):
        self.replies = self.replies or [calling(("finish", {"answer": f"reply {len(self.requests)}"}))]
        return super()._answer(request)


def test_an_earlier_turn_is_not_left_out_because_the_store_fails(monkeypatch):
    chat = Chat(calling(WRITE), results=[{"id": "refund-7"}])
    chat.go()

    def fail(*args):
        raise PlanwardError("store_unavailable", "Redis cannot be used.")

    with monkeypatch.context() as patch, pytest.raises(PlanwardError, match="cannot be used"):
        patch.setattr(conversation, "_summary", fail)
        chat.say("q")
    assert chat.run("q").status == "success" and "refund-7" in chat.heard()


def test_a_turn_is_told_what_was_asked_called_and_answered_before():
    chat = Chat(calling(WRITE), results=[{"id": "refund-7"}])
    chat.go()
    heard = chat.say("q")
    assert heard.index("a blue teapot") < heard.index("refund-7") < heard.index("reply 1") < heard.index("text of q")
    assert "teapot" not in chat.say("r", session="other")
    assert chat.refold("q") == (chat.states["q"], chat.changes["q"])


def test_a_session_is_its_principals_own():
    principals = {name: {"token": token, "allow": ["*"]} for name, token in TOKENS.items()}
    chat = Chat(config={"principals": principals}, plan={"token": TOKENS["anna"]})
    assert chat.try_to_ask("p")
    assert "teapot" not in chat.say("q", token=TOKENS["omar"])
    heard = chat.run() and chat.say("r", token=TOKENS["anna"])
    assert "teapot" in heard and "text of q" not in heard


def test_a_session_is_its_tenants_own():
    chat = Chat(plan={"tenant": "acme"})
    assert chat.try_to_ask("p")
    assert "teapot" not in chat.say("q", tenant="beta") + chat.say("r")
    heard = chat.run() and chat.say("s", tenant="acme")
    assert "teapot" in heard and "text of q" not in heard


@pytest.mark.parametrize(("settings", "told"), [({}, range(2, 12)), ({"session_chars": 300}, range(10, 12))])
def test_only_the_latest_turns_are_told(settings, told):
    chat = Chat(config={"model": settings})
    for number in range(13):
        heard = chat.say(f"q{number:02}")
    assert [number for number in range(12) if f"text of q{number:02}" in heard] == list(told)


def test_a_turn_goes_with_its_plan_even_if_the_id_is_used_again():
    chat = Chat(calling(READ))
    chat.go(), chat.say("q")
    assert "teapot" not in str([chat.records, chat.journals["q"], chat.values["q"]])
    chat.journals["p"].clear()
    assert "teapot" not in chat.say("r") and "text of q" in chat.heard()
    chat.say("p", session="other")
    assert "text of p" not in chat.say("s")


def test_sensitive_values_stay_in_their_own_turn():
    replies = calling(READ), calling(("finish", {"answer": "It is 8841"}))
    chat = Chat(*replies, results=[{"pin": "8841"}], config={"tools": {"t.read": {"sensitive": ["pin"]}}})
    chat.go()
    assert "8841" not in chat.say("q") and "It is •••" in chat.heard()


def test_a_turn_is_told_of_a_rollback():
    chat = Chat(calling(WRITE), config={"tools": {"t.write": undo_with()}})
    chat.go(), chat.steer("roll_back"), chat.go()
    assert "It was undone." in chat.say("q")


def test_turns_run_one_at_a_time_in_the_order_that_they_came():
    chat = Chat(calling(READ))
    chat.perform()
    for plan in "qr":
        chat.add(plan)
        assert chat.try_to_ask(plan) is None and chat.status(plan).steps["a"].waiting_on == WAITS
    chat.go()
    assert (chat.is_woken("q"), chat.is_woken("r"), chat.try_to_ask("r")) == (True, False, None)
    assert chat.run("q").status == "success" and chat.is_woken("r")


def test_of_two_turns_that_start_together_one_waits():
    chat, asks = Chat(), []
    chat.add("q")
    chat.wake("a"), chat.wake("a", "q")
    chat.before_next_commit(lambda: asks.append(chat.try_to_ask("q")))
    assert chat.wake(chat.states["p"].jobs["a"].active[0]) is None and asks[0]


def test_items_of_one_plan_take_turns_too():
    chat = Chat(step={"agent": None, "steps": [{"agent": agent("hello")}], "for_each": list(range(5)), "parallel": 5})
    assert chat.go().status == "success"
    assert [chat.heard(number).count("reply ") for number in range(5)] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("command", ["cancel", "hold", "roll_back"])
def test_a_turn_that_is_stopped_wakes_the_next(command):
    chat = Chat(calling(READ))
    chat.perform(), chat.add("q")
    assert chat.try_to_ask("q") is None
    chat.steer(command)
    assert chat.is_woken("q") and chat.try_to_ask("q")


@pytest.mark.parametrize(("is_gone", "longest"), [(True, 31), (False, 631)], ids=["erased or expired", "stuck"])
def test_a_turn_that_is_never_heard_of_again_loses_its_place(is_gone, longest):
    chat = Chat()
    assert chat.try_to_ask("p")
    began = chat.now
    chat.add("q")
    assert chat.try_to_ask("q") is None
    if is_gone:
        chat.journals["p"].clear()
    assert chat.run("q").status == "success" and LEASE < chat.now - began < longest


def test_a_long_call_keeps_the_session_and_a_turn_that_cannot_get_it_goes_to_a_person():
    chat = Chat()
    chat.leases[chat.try_to_ask("p").intent.token] += 7200
    chat.add("q")
    assert chat.ran_out("q").steps["a"].error.message == f"Waited 1h for {WAITS}."
    assert chat.reasons("q") == ["exhausted"]


def test_a_turn_that_waits_for_a_person_makes_way_and_its_write_is_not_made_twice():
    chat = Chat(calling(WRITE), calling(("t__write", {"ref": "reworded"})), config=APPROVAL)
    chat.go(), chat.add("q"), chat.perform("q")
    assert "may wait for a person" in chat.heard() and chat.try_to_ask("q") is None
    assert chat.status("q").steps["a[0]"].error.kind == "denied"
    chat.resolve("approve")
    assert chat.try_to_ask("p") is None and chat.called == []
    assert (chat.run("q").status, chat.go().status, chat.called) == ("success", "success", [("t.write", "w")])
    assert "text of q" in chat.heard()


def test_a_doubt_that_was_skipped_is_not_repeated_by_a_later_turn():
    chat = Chat(calling(WRITE), results=[ConnectionError()])
    chat.go(), chat.resolve("skip"), chat.go()
    chat.replies = [calling(WRITE), calling(("t__write", {"ref": "another"}))]
    assert "not settled" in chat.say("q") and chat.called == [("t.write", "w"), ("t.write", "another")]


def test_a_turn_inside_a_turn_of_the_same_session_is_no_deadlock():
    inner = {"t.inner": {"steps": [{"agent": agent("inner", actions=())}]}}
    chat = Chat(calling(("t__inner", {})), config={"procedures": inner}, allowed_actions=["t.inner"])
    began = chat.now
    assert chat.go().status == "success" and chat.now - began < 1


@pytest.mark.parametrize("user", [None, "", True, {"id": 1}])
def test_a_key_with_a_gap_would_mix_strangers_and_is_refused(user):
    chat = Chat(results=[{"user": user}])
    chat.submit(
        {"id": "r", "tool": "t.read", "args": {"ref": "r"}}, {"agent": agent("", "u-${steps.r.output.user}")}, plan="q"
    )
    assert "needs text or a whole number" in chat.run("q").error.message and chat.requests == []


def test_a_turn_that_waits_for_a_person_still_guards_its_write_after_ten_more_turns():
    chat = Chat(calling(WRITE), config=APPROVAL)
    chat.go()
    assert chat.reasons() == ["approval"]
    for number in range(10):
        chat.say(f"q{number}")
    chat.replies = [calling(WRITE)]
    chat.add("last")
    chat.run("last")
    assert chat.reasons("last") == []
