"""Random plans through random misfortune. SIMULATION_RUNS=20000 makes it a soak."""

import os

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from planward.machine import findings
from planward.machine.effects import idempotency, outcomes, retry
from support.simulation import Simulation

RUNS = int(os.environ.get("SIMULATION_RUNS", 300))


def simulate(runs):
    @settings(
        max_examples=runs,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.randoms(use_true_random=True))
    def run(dice):
        Simulation(dice).run()

    run()


@pytest.mark.timeout(0)
def test_no_effect_happens_twice_no_plan_is_stuck_and_no_report_lies():
    simulate(RUNS)


def trust_every_finding(patch):
    patch.setattr(findings, "void_if_outlived", lambda tx, job: False)


def ignore_running_calls(patch):
    patch.setattr(outcomes, "quiet_at", lambda tx, job: 0)
    trust_every_finding(patch)  # or that safeguard would step in


@pytest.mark.parametrize(
    "sabotage",
    [
        lambda patch: patch.setitem(retry.REPEATABLE, "write", True),
        lambda patch: patch.setattr(retry, "_TRUSTED_KEY_LIFE", 100),
        ignore_running_calls,
        trust_every_finding,
        lambda patch: patch.setattr(idempotency, "rival", lambda tx, job: None),
    ],
    ids=[
        "a blind retry",
        "trusting an expired key",
        "ignoring a call that still runs",
        "a stale finding",
        "ignoring other plans",
    ],
)
def test_the_simulation_catches(sabotage, monkeypatch):
    sabotage(monkeypatch)
    with pytest.raises(AssertionError, match=r"happened twice|hides an effect"):
        simulate(2000)
