"""Breakers, limits, budgets and stop switches for each tenant, and turns in a wait queue."""

from planward.machine.limits import breaker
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
