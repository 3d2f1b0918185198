"""A tool's `slo`, what is counted for a decision, and what the counts say."""

from collections import Counter

import pytest
from pydantic import ValidationError

from planward.contracts.objectives import Objectives
from planward.machine.ports import Outcome
from planward.observe import counts, slo
from support.rig import LEASE, Rig, step


class Counted(Rig):
    def __init__(self, **thresholds):
        super().__init__()
        self.counts, self.thresholds = Counter(), {f"t.{name}@1": limit for name, limit in thresholds.items()}

    def committed(self, tx):
        for count, amount in counts.counts_of(tx, self.thresholds):
            self.counts[count] += amount

    def tool_counts(self, name):
        return counts.by_tool(self.counts)[f"t.{name}@1"]

    def take(self, *milliseconds):
        self.submit(*(step(f"s{n}", "t.read") for n in range(len(milliseconds))))
        for latency in milliseconds:
            self.report(self.next_call(), Outcome("success", {}, latency_ms=latency))
        return self.tool_counts("read")


@pytest.mark.parametrize(
    "written",
    [{}, {"latency": "250ms"}, {"latency": 2, "percentile": 99.9, "error_rate": "0.07%"}, {"error_rate": 0.5}],
)
def test_objectives_reach_a_client_unchanged_beside_fields_that_it_does_not_know(written):
    read = Objectives.model_validate(written)
    assert Objectives.published(read.model_dump(mode="json") | {"apdex": 1}) == read


def test_objectives_that_only_a_newer_version_can_read_are_none():
    assert Objectives.published({"latency": {"read": 1}}) == Objectives.published(None) == Objectives()


@pytest.mark.parametrize(
    ("written", "complaint"),
    [
        *(({"error_rate": rate}, "like 0.5% or 0.005") for rate in (0, 1, 5, "100%", "0%", True, "x", float("nan"))),
        *(({"latency": 1, "percentile": p}, "like 95 or 99.9") for p in (0.99, 100, "p99", True, float("nan"))),
        ({"percentile": 95}, "Give latency too"),
        ({"latency": 0}, "longer than zero"),
        ({"errorrate": "1%"}, 'Did you mean "error_rate"'),
    ],
)
def test_a_bad_objective_says_what_to_write(written, complaint):
    with pytest.raises(ValidationError, match=complaint):
        Objectives.model_validate(written)


def test_a_refusal_is_no_error_and_a_call_that_was_not_sent_is_no_call():
    rig = Counted()
    rig.submit(step("a", "t.read"))
    rig.play("unsent", "unavailable", "timeout", "rejected")
    tool_counts = rig.tool_counts("read")
    assert tool_counts.outcomes == {"unsent": 1, "unavailable": 1, "timeout": 1, "rejected": 1}
    assert (tool_counts.calls, tool_counts.errors, tool_counts.retries, tool_counts.doubts) == (3, 2, 2, 0)
    assert rig.counts[counts.ENDINGS, "failed", ""] == 1


def test_a_dead_worker_makes_a_doubt_but_no_error_of_the_service():
    rig = Counted(write=1)
    rig.submit(step("a"))
    rig.next_call()
    rig.now += LEASE + 1
    rig.wake("a")
    tool_counts = rig.tool_counts("write")
    assert (tool_counts.outcomes, tool_counts.doubts, tool_counts.calls, tool_counts.errors, tool_counts.quick) == (
        {"lost": 1},
        1,
        0,
        0,
        {},
    )
    assert rig.counts[counts.ESCALATIONS, "in_doubt", ""] == 1


def test_a_lookup_counts_under_its_own_tool_and_a_fallback_is_no_retry():
    rig = Counted()
    rig.submit(step("a", "t.findable", fallback={"tool": "t.write", "args": {"ref": "b"}}))
    rig.play("timeout", "absent", "rejected", "success")
    seen = {
        name: ((tool_counts := rig.tool_counts(name)).calls, tool_counts.retries, tool_counts.doubts)
        for name in ("findable", "find", "write")
    }
    assert seen == {"findable": (2, 1, 1), "find": (1, 0, 0), "write": (1, 0, 0)}


def test_latency_is_judged_exactly_and_by_the_threshold_in_force():
    tool_counts = Counted(read=0.3).take(299, 300, 300.1, 400)
    [latency] = slo.compliance(tool_counts, Objectives(latency=0.3, percentile=50))
    assert (latency.calls, latency.bad, latency.budget_used, latency.met) == (4, 2, 1, True)
    [changed] = slo.compliance(tool_counts, Objectives(latency=0.35))
    assert (changed.calls, changed.met) == (0, None)
    assert slo.compliance(tool_counts, Objectives(latency=0.35), as_judged=True)[0].calls == 4


@pytest.mark.parametrize(("bad", "met"), [(1, True), (2, False)])
def test_an_objective_is_met_up_to_its_very_edge(bad, met):
    budget = Objectives(latency=1, percentile=99.9).slow_rate
    assert slo.Compliance(objective="latency", budget=budget, calls=1000, bad=bad).met is met


def test_quantiles_are_interpolated_within_a_bucket():
    tool_counts = Counted().take(60, 100, 300, 400_000)
    assert [tool_counts.quantile(share) for share in (0.25, 0.5, 0.75, 0.99)] == pytest.approx([0.075, 0.1, 0.5, 300])
    assert tool_counts.seconds == pytest.approx(400.46)
    assert counts.ToolCounts().quantile(0.5) is None
