"""Breakers, limits, budgets and stop switches for each tenant, and turns in a wait queue."""

from collections import Counter

import pytest

from planward.contracts.controls import Budget
from planward.contracts.values import encode
from planward.machine.limits import breaker
from planward.machine.limits.switches import SWITCHES, switch_name
from planward.observe import slo
from support.rig import Rig, gate_with, step


def call(rig, plan, tool="t.read", **fields):
    """Submit a plan of one step, and wake that once."""
    rig.submit(step("a", tool, retry=0), plan=plan, **fields)
    return rig.wake("a", plan)


def test_a_tenants_breaker_stops_only_that_tenant_and_is_listed_until_it_closes():
    rig = Rig(gate_with({"t.read": {"breaker": {"failures": 1, "cooldown": 60}}}))
    rig.report(call(rig, "revoked", tenant="acme"), "unauthorized")
    assert call(rig, "waits", tenant="acme") is None
    rig.report(call(rig, "other", tenant="beta"), "success")
    rig.report(call(rig, "none"), "success")
    assert slo.tenant_breakers(rig.store, ["t.read@1", "t.find@1"]) == {"t.read": {"acme": "open"}}
    assert slo.breakers(rig.store, ["t.read@1"]) == {"t.read": "closed"}

    probe = rig.next_call("waits")
    assert slo.tenant_breakers(rig.store, ["t.read@1"]) == {"t.read": {"acme": "half_open"}}
    rig.report(probe, "success")
    assert rig.records == {}


def test_the_list_of_open_breakers_keeps_the_latest(monkeypatch):
    monkeypatch.setattr(breaker, "MOST_LISTED", 2)
    rig = Rig(gate_with({"t.read": {"breaker": {"failures": 1}}}))
    for tenant in "abc":
        rig.report(call(rig, tenant, tenant=tenant), "unavailable")
    assert list(slo.tenant_breakers(rig.store, ["t.read@1"])["t.read"]) == ["b", "c"]
    del rig.records[breaker.shared_name("t.read", "b")]  # as when it expires
    assert list(slo.tenant_breakers(rig.store, ["t.read@1"])["t.read"]) == ["c"]


def fill(rig, plan, count, **fields):
    """A plan with that many calls, each of which has been woken once. Gives those that were made."""
    rig.submit(step("a", "t.read", for_each=list(range(count)), parallel=count), plan=plan, **fields)
    rig.wake("a", plan)
    return list(filter(None, [rig.wake(job, plan) for job in rig.states[plan].jobs["a"].active]))


def drain(rig, running, lasting=0.1):
    """Run every plan to its end. Gives each call's plan and time, with those that were `running`."""
    made, running = [(one.plan_id, rig.now) for one in running], [(rig.now + lasting, one) for one in running]
    while rig.timers:
        (plan, job), due = min(rig.timers.items(), key=lambda timer: timer[1])
        if running and running[0][0] <= max(due, rig.now):
            ends, ended = running.pop(0)
            rig.now = max(rig.now, ends)
            rig.report(ended, "success")
            continue
        rig.now = max(rig.now, due + 0.002)
        if one := rig.wake(job, plan):
            made.append((plan, rig.now))
            running.append((rig.now + lasting, one))
    assert not [name for name in rig.records if name.startswith(("place", "slots", "tenant-slots"))]
    return made


def order(made):
    return [plan for plan, _ in made]


def is_within(made, calls, seconds):
    times = [at for _, at in made]
    return all(later - at >= seconds for at, later in zip(times, times[calls:], strict=False))


@pytest.mark.parametrize("policy", [{"concurrency": 1}, {"rate_limit": "1/10s"}], ids=str)
def test_shares_take_turns_and_so_do_the_plans_of_one(policy):
    rig = Rig(gate_with({"t.read": policy}))
    running = fill(rig, "wide", 12, tenant="acme")
    fill(rig, "small", 1, tenant="acme")
    fill(rig, "beta", 3, tenant="beta")
    fill(rig, "none", 1)
    made = order(drain(rig, running))
    reserved = "rate_limit" in policy
    assert made[1 + reserved :][:8] == ["wide", "beta", "none", "small", "beta", "wide", "beta", "wide"]
    assert len(made) == 17


def test_priorities_get_16_4_and_1_of_their_shares_turns_and_none_of_anothers():
    rig = Rig(gate_with({"t.read": {"concurrency": 1}}))
    running = fill(rig, "low", 4, priority="low")
    fill(rig, "normal", 6)
    fill(rig, "high", 20, priority="high")
    fill(rig, "other", 3, tenant="beta", priority="low")
    made = order(drain(rig, running))[1:]
    assert made[:6] == ["high", "other"] * 3
    assert Counter(made[:24]) == {"high": 16, "normal": 4, "low": 1, "other": 3}


def test_a_withdrawn_waiter_costs_its_share_no_turn():
    rig = Rig(gate_with({"t.read": {"concurrency": 1}}))
    running = fill(rig, "beta", 6, tenant="beta")
    for n in range(11):
        call(rig, f"p{n}", tenant="acme")
    for n in range(10):
        rig.steer("cancel", f"p{n}")
    assert order(drain(rig, running)).index("p10") == 2


def test_what_a_decision_reads_does_not_grow_with_the_shares():
    def read_among(tenants):
        rig, sizes = Rig(gate_with({"t.read": {"concurrency": 1}})), []
        first = call(rig, "first")
        for n in range(tenants):
            fill(rig, f"p{n:02}", 2, tenant=f"t{n}")
        read = rig.store.shared_values
        rig.store.shared_values = lambda names: (sizes.extend(len(text or "") for text in read(names)), read(names))[1]
        rig.report(first, "success")
        return sizes, max(map(len, map(encode, rig.records.values())))

    assert read_among(3) == read_among(30)


@pytest.mark.parametrize("own", [{"concurrency": 1}, {"rate_limit": "1/minute"}], ids=str)
@pytest.mark.parametrize("everybodys", [{"concurrency": 2}, {"rate_limit": "2/s"}], ids=str)
def test_a_tenant_at_its_own_limit_takes_nothing_of_everybodys(own, everybodys):
    rig = Rig(gate_with({"t.read": everybodys | {"per_tenant": own}}))
    assert len(fill(rig, "bulk", 10, tenant="acme")) == 1
    assert rig.states["bulk"].jobs["a[5]"].waiting_on.endswith("of t.read for its tenant")
    assert call(rig, "beta", tenant="beta")


def test_plans_with_no_tenant_share_one_limit():
    rig = Rig(gate_with({"t.read": {"per_tenant": {"concurrency": 1}}}))
    assert call(rig, "p") and not call(rig, "q") and call(rig, "r", tenant="acme")


@pytest.mark.parametrize(("rate", "period"), [("2/s", 0.5), ("1/100s", 100)])
def test_all_four_limits_hold_together_and_the_tightest_is_used_up(rate, period):
    own = {"concurrency": 2, "rate_limit": "1/s"}
    rig = Rig(gate_with({"t.read": {"concurrency": 3, "rate_limit": rate, "per_tenant": own}}))
    tenants = ["a", "b", "c"]
    made = drain(rig, [one for name in tenants for one in fill(rig, name, 8, tenant=name)], lasting=0.7)
    assert Counter(order(made)) == dict.fromkeys(tenants, 8) and made[-1][1] - made[0][1] < 24 * period * 1.3
    assert is_within(made, 2, 2 * period) and is_within(made, 3, 0.7)
    assert all(is_within([one for one in made if one[0] == name], 1, 1) for name in tenants)


def test_a_job_that_finds_its_tenants_rate_used_up_gives_everybodys_slot_back():
    rig = Rig(gate_with({"t.read": {"concurrency": 1, "per_tenant": {"rate_limit": "1/4s"}}}))
    busy = call(rig, "busy")
    assert not call(rig, "a1", tenant="acme") and not call(rig, "a2", tenant="acme")
    rig.now += 5
    assert not rig.wake("a", "a2")  # both are now in everybody's queue
    rig.report(busy, "success")
    first = rig.wake("a", "a1")
    assert not call(rig, "beta", tenant="beta")
    rig.report(first, "success")
    assert not rig.wake("a", "a2") and rig.timers["beta", "a"] <= rig.now
    assert order(drain(rig, [])) == ["beta", "a2"]


def test_a_cancelled_job_that_waited_for_everybodys_limit_frees_its_tenants():
    own = {"concurrency": 1, "rate_limit": "1/minute"}
    rig = Rig(gate_with({"t.read": {"concurrency": 1, "per_tenant": own}}))
    busy, began = call(rig, "busy"), rig.now
    assert not call(rig, "a1", tenant="acme") and not call(rig, "a2", tenant="acme")
    rig.steer("cancel", "a1")
    [_, (plan, at)] = drain(rig, [busy])
    assert plan == "a2" and at - began < 1


def test_a_budget_by_tenant_counts_across_principals():
    principals = {name: {"token": name * 16, "allow": ["*"]} for name in "vwxy"}
    principals |= {name: principals[name] | {"tenants": ["*"]} for name in "xy"}
    budget = {"name": "daily", "tool": "t.write", "max": 1, "per": "24h", "by": "tenant"}
    rig = Rig(gate_with(principals=principals, budgets=[budget]))
    senders = [("x", "acme"), ("y", "acme"), ("y", "beta"), ("v", None), ("w", None)]
    made = [call(rig, f"p{n}", "t.write", token=who * 16, tenant=tenant) for n, (who, tenant) in enumerate(senders)]
    assert list(map(bool, made)) == [True, False, True, True, False]
    with pytest.raises(ValueError, match="Remove by: tenant"):
        Budget.model_validate(budget | {"per": "plan"})


def test_a_tenants_stop_switch_stops_only_that_tenant_and_outlives_a_rewind():
    rig = Rig()
    assert call(rig, "before")
    backup = rig.store.backup()
    rig.records[SWITCHES] = {switch_name("t.*", "acme"): {"by": "ida", "at": rig.now, "note": None}}
    rig.report(call(rig, "lost", "t.write"), "success")
    rig.restart_store(backup)
    assert not call(rig, "acme", tenant="acme") and call(rig, "beta", tenant="beta") and call(rig, "none")
    assert rig.status("acme").steps["a"].waiting_on == "the stop switch on t.* for tenant acme"
