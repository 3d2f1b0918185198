"""Random plans through random misfortune. SIMULATION_RUNS=20000 makes it a soak."""

import os
from random import Random

import pytest

from planward.machine import approvals
from planward.machine.effects import idempotency, inheritance, rewinds, ruling, transitions
from planward.machine.effects.transitions import Then
from support.approving import ApprovingSimulation, RewindingApprovals
from support.random_plans import with_items_first
from support.rewinding import RewindingSimulation
from support.simulation import Simulation

RUNS = int(os.environ.get("SIMULATION_RUNS", 300))


class GroupSimulation(Simulation):
    """Items often fail half done, and plans are often continued."""

    def new_plan(self, name):
        self.provider.luck["refused"] = 6
        return with_items_first(self.dice, super().new_plan(name), name)

    def moves(self):
        return super().moves() | {self.wake: 20, self.advance: 40, self.continue_plan: 1}


class TenantSimulation(RewindingSimulation):
    """Plans of several tenants ask for writes with equal keys."""

    def new_plan(self, name):
        named = {"tool": "t.named", "args": {"ref": "order"}}
        keyed = {"tool": "t.keyed", "args": {"ref": "invoice"}, "idempotency_key": "invoice"}
        return {"tenant": self.dice.choice(["acme", "beta", None]), "steps": self.dice.sample([named, keyed], 2)}

    def check_the_end(self):
        for plan, state in self.rig.states.items():
            jobs = [state.jobs[step.step_id] for step in state.plan.steps] if state.accepted else []
            made = [job.step.args["ref"] for job in jobs if job.ending == "success"]
            if not any(other.stopping and other.tenant == state.tenant for other in self.rig.states.values()):
                assert all(self.provider.books[state.tenant][ref] for ref in made), f"{plan} took another's write."


@pytest.mark.timeout(0)
@pytest.mark.parametrize("share", ["first tenth", pytest.param("rest", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("kind", "runs"),
    [
        (Simulation, RUNS),
        (RewindingSimulation, RUNS),
        (GroupSimulation, RUNS // 5),
        (TenantSimulation, RUNS // 5),
        (ApprovingSimulation, RUNS // 10),
        (RewindingApprovals, RUNS // 20),
    ],
)
def test_no_effect_happens_twice_no_plan_is_stuck_and_no_report_lies(kind, runs, share):
    for seed in range(runs // 10, runs) if share == "rest" else range(runs // 10):
        kind(Random(seed)).run()


@pytest.mark.slow
@pytest.mark.parametrize("defence", ["put_back", "doubt"])
def test_the_simulation_fails_without_a_defence_against_rewinds(defence, monkeypatch):
    monkeypatch.setattr(rewinds, defence, lambda *_, **__: None)
    with pytest.raises(AssertionError, match="happened twice"):
        for seed in range(1000):
            RewindingSimulation(Random(seed)).run()


def test_the_simulation_fails_if_a_step_ends_while_an_idempotent_attempt_runs(monkeypatch):
    kept = {case: [row for row in rows if row.then is not Then.AWAIT] for case, rows in transitions._ROWS.items()}
    monkeypatch.setattr(transitions, "_ROWS", kept)
    with pytest.raises(AssertionError, match="out of order"):
        for seed in range(1000):
            Simulation(Random(seed)).run()


def test_the_simulation_fails_if_a_plan_takes_nothing_that_it_has_inherited(monkeypatch):
    monkeypatch.setattr(inheritance, "take", lambda *_: False)
    with pytest.raises(AssertionError, match="happened twice"):
        for seed in range(1000):
            GroupSimulation(Random(seed)).run()


def test_the_simulation_fails_if_tenants_share_their_keys(monkeypatch):
    monkeypatch.setattr(idempotency, "kept_apart", lambda tenant: [])
    with pytest.raises(AssertionError, match="took another's write"):
        for seed in range(1000):
            TenantSimulation(Random(seed)).run()


@pytest.mark.parametrize(
    ("module", "name", "fault"),
    [
        (approvals, "same_person", lambda name, other: name == other),
        (ruling, "for_call", lambda tx, gate, job, met: met),
        (approvals, "needed", lambda state, job, rules: int(bool(rules) and not job.is_approved)),
    ],
)
def test_the_simulation_fails_if_approvals_are_miscounted(module, name, fault, monkeypatch):
    monkeypatch.setattr(module, name, fault)
    with pytest.raises(AssertionError, match="too few approvers"):
        for seed in range(1000):
            ApprovingSimulation(Random(seed)).run()


def retry_blindly(patch):
    patch.setattr(transitions, "repeatable_until", lambda tx, job: float("inf"))


def trust_an_expired_key(patch):
    patch.setattr(transitions, "TRUSTED_KEY_LIFE", 100)


def trust_every_finding(patch):
    patch.setattr(transitions, "outliving", lambda tx, job: [])


def ignore_running_calls(patch):
    patch.setattr(transitions, "quiet_at", lambda tx, job: 0)
    trust_every_finding(patch)  # or that safeguard would step in


def ignore_other_plans(patch):
    patch.setattr(idempotency, "rival", lambda tx, job: None)


class OnlyCountsWrites(Simulation):
    """A planted fault may also spoil a receipt, which would end the run before any write is repeated."""

    check = check_the_end = Simulation.check_nothing_happened_twice

    def new_plan(self, name):
        """One write, often in doubt, so that a few runs meet each fault."""
        tool = self.dice.choice(["t.write", "t.keyed", "t.findable", "t.named"])
        return {"steps": [{"tool": tool, "args": {"ref": tool if tool == "t.named" else name}}]}

    def moves(self):
        return super().moves() | {self.time_out: 10, self.cut_off: 10, self.steer: 0, self.continue_plan: 0}


def repeats_a_write(seed):
    try:
        OnlyCountsWrites(Random(seed)).run()
    except AssertionError as error:
        return "happened twice" in str(error)
    return False


@pytest.mark.parametrize(
    "plant", [retry_blindly, trust_an_expired_key, trust_every_finding, ignore_running_calls, ignore_other_plans]
)
def test_the_simulation_catches_a_planted_fault_and_may_send_stops_it(plant, monkeypatch):
    plant(monkeypatch)
    with monkeypatch.context() as unguarded:
        unguarded.setattr(transitions, "may_send", lambda tx, job, intent: True)
        seed = next(filter(repeats_a_write, range(5000)))

    guarded = OnlyCountsWrites(Random(seed))
    guarded.run()
    assert guarded.stopped_by_may_send()
