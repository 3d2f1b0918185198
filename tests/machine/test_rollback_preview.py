"""A rollback's preview against what the rollback then does."""

import os
from collections import Counter
from random import Random

import pytest

from planward import previews, text
from planward.machine.transaction import Transaction
from planward.store.reading import Lookups, Reader
from support.random_plans import PROCEDURES, random_reply
from support.rig import Rig, gate_with, step, undo_with
from support.scripted_model import Scripted
from support.simulation import BUDGET, TOOLS, Simulation

RUNS = int(os.environ.get("SIMULATION_RUNS", 80))
WRITES = ["t.write", "t.keyed", "t.findable", "t.named", "t.idempotent", "t.verified", "t.keyed_findable"]


def deploy(rig, gate):
    rig.gate, rig.catalog = gate, gate.listings()


class RolledBack(Simulation):
    """After random misfortune a deploy gives tools an undo or takes it away, and a plan is rolled back."""

    promised = ()

    def calm_down(self):
        rig, dice = self.rig, self.dice
        self.provider.calm = True
        self.thaw()
        while self.flights:  # a late report is news that no preview can have
            self.advance()
        rig.refresh()
        open_to_it = [name for name, state in rig.states.items() if not state.successor and state.tally.may_stand]
        self.plan = self.pick(
            name for name in open_to_it if rig.states[name].tally.applied or not rig.states[name].ending
        )
        # Neither a successor nor an undo that has been sent is the preview's to foresee.
        if self.plan and not any(plan.get("continues") == self.plan for plan in self.plans.values()):
            if not any(job.undoes and not job.ending for job in self.jobs()):
                tools = {
                    name: {key: value for key, value in TOOLS.get(name, {}).items() if key != "undo"} for name in WRITES
                }
                tools |= {name: tools[name] | undo_with() for name in dice.sample(WRITES, 4)}
                model = Scripted(answer=lambda request: random_reply(dice, request))
                options = {"driver": model, "procedures": PROCEDURES, "budgets": [BUDGET]}
                deploy(rig, gate_with(TOOLS | tools, self.provider.serve, **options))
            self.promised, self.before = rig.decide(self.plan, previews.fates), rig.status(self.plan).receipt
            rig.steer("roll_back", self.plan)
        super().calm_down()

    def review(self, case=None):
        undos = [one for one in self.rig.open_cases(self.plan) if one.undo] if self.promised else []
        if not undos or undos[0].reason == "late_effect":
            return super().review(case)
        happened = not self.provider.stands(undos[0].args["ref"])
        action = next(one for one in ("approve", "done" if happened else "resend", "retry") if one in undos[0].actions)
        return self.rig.resolve(action, self.plan, undos[0])


@pytest.mark.slow
def test_a_rollback_does_what_its_preview_said():
    seen = Counter()
    for seed in range(RUNS):
        (run := RolledBack(Random(seed))).run()
        if not run.promised:
            continue
        after, said = run.rig.status(run.plan).receipt, {fate.step_id: fate for fate in run.promised}
        undone = [name for name in after.undone if name not in run.before.undone]
        certain = [name for name, fate in said.items() if fate.is_undone]
        assert {*undone, *after.applied, *after.unknown} <= said.keys(), seed
        assert sorted(name for name in undone if name in certain) == sorted(certain), seed
        for name, fate in said.items():
            if "stays" in fate.words or "left alone" in fate.words:
                assert name not in undone, (seed, fate)
                seen["stays"] += 1
            elif not fate.is_undone:
                assert name not in after.applied, (seed, fate)
                seen["perhaps"] += 1
        seen["undone"] += len(certain)
    assert min(seen[kind] for kind in ("stays", "perhaps", "undone")) >= 2, seen


def fates(rig):
    return {fate.step_id: fate.words for fate in rig.decide("p", previews.fates)}


def test_it_goes_by_the_undo_that_the_workers_have_now():
    rig = Rig(gate_with({"t.write": undo_with()}))
    rig.submit(step("a"), step("b", "t.keyed"))
    rig.play("success", "success")
    deploy(rig, gate_with({"t.keyed": undo_with("t.undo_once")}))
    assert fates(rig) == {"b": "will be undone with t.undo_once", "a": "stays: its tool has no undo"}
    rig.catalog = {pin: tool for pin, tool in rig.catalog.items() if pin != "t.write@1"}
    assert fates(rig)["a"] == "holds the rollback up: no worker has t.write@1 any more"


def test_it_does_not_promise_a_write_that_the_running_rollback_has_passed_over():
    rig = Rig(gate_with({"t.write": undo_with()}))
    rig.submit(step("a"), step("b"))
    rig.play("success", "success")
    rig.steer("roll_back")
    rig.play("rejected")
    assert "is held up" in fates(rig)["b"]
    rig.resolve("skip")
    assert fates(rig) == {
        "b": "stays: the rollback that is under way has passed it over",
        "a": "will be undone with t.undo",
    }


@pytest.mark.parametrize(
    ("output", "approvers", "words", "reason"),
    [
        (None, 1, "holds the rollback up: its undo needs output.id, which it lacks", "undo_failed"),
        ({"id": "x"}, 2, "is undone with t.undo only if that is approved, since it was marked as done", "approval"),
        ({"id": "x"}, 1, "will be undone with t.undo", None),
    ],
)
def test_it_promises_the_undo_of_a_write_that_was_marked_as_done_only_if_that_is_sent(output, approvers, words, reason):
    rule = {"name": "r", "tool": "t.write", "then": "require_approval", "approvers": approvers}
    rig = Rig()
    deploy(rig, gate_with({"t.write": {"undo": {"tool": "t.undo", "args": {"ref": "${output.id}"}}}}, rules=[rule]))
    rig.submit(step("a"))
    rig.wake("a")
    for name in ("rita", "raj")[:approvers]:
        rig.resolve("approve", by=name)
    rig.play("error")
    rig.resolve("done", output=output)
    said = fates(rig)["a"]
    rig.steer("roll_back")
    assert (rig.next_call() is None, rig.reasons()) == (bool(reason), [reason] if reason else [])
    assert said == words


def test_it_names_the_later_writes_that_have_no_undo():
    rig = Rig(gate_with({"t.write": undo_with()}))
    rig.submit(step("a"), step("look", "t.read"), step("mail", "t.keyed"))
    rig.play("success")
    [sentence] = previews.writes_to_come(rig.states["p"], rig.gate.listings())
    assert "Those of t.keyed have no undo, and would stay." in sentence
    rig.steer("hold")
    assert list(previews.writes_to_come(rig.states["p"], rig.gate.listings())) == []


@pytest.mark.parametrize("on_failure", ["rollback", "stop"])
@pytest.mark.parametrize("goes_on", [None, "step", "group"])
@pytest.mark.parametrize("action", ["fail", "reject"])
def test_a_choice_that_starts_a_rollback_says_so(action, goes_on, on_failure):
    last = step("b", requires_approval=action == "reject", on_failure="continue" if goes_on == "step" else None)
    last = {"step_id": "g", "steps": [last], "on_failure": "continue"} if goes_on == "group" else last
    rig = Rig(gate_with({"t.write": undo_with()}))
    rig.submit(step("a"), last, on_failure=on_failure)
    rig.play("success", *["error"] * (action == "fail"))
    assert rig.next_call() is None
    [case] = rig.open_cases()
    setting = text.setting_of(Transaction(rig.refold()[0], Lookups(Reader(rig.store, "p")), 0), case.escalation_id)
    rig.resolve(action)
    is_undone = rig.next_call() is not None
    assert is_undone == (on_failure == "rollback" and (not goes_on or (goes_on, action) == ("step", "fail")))
    for words in (text.choices_for(case, setting)[action], text.meaning_in_bulk(case, action, setting)):
        assert ("The plan is then rolled back" in words) == is_undone
