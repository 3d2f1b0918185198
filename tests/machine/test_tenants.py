"""Whose work a plan is, and that one tenant's never merges with another's."""

import pytest

from planward import PlanwardError
from planward.contracts import legacy_keys
from planward.contracts.soundness import parse_plan
from planward.machine.effects import outcomes
from planward.machine.effects.idempotency import UPGRADE
from planward.machine.job import PLAN
from support.calling import Caller
from support.rig import Rig, gate_with, step

TOKEN = "token-of-the-shop-0123"
TURN = {"goal": "Help", "allowed_actions": ["t.read"], "answer": {}, "session": "chat"}
KEYED = {
    "operator's": step("a", "t.named"),
    "step's": step("a", "t.keyed", idempotency_key="k"),
    "group's": {"id": "g", "steps": [step("a")], "idempotency_key": "k"},
}


def shop(*tenants, name="shop", **controls):
    return gate_with(principals={name: {"token": TOKEN, "allow": ["*"], "tenants": list(tenants)}}, **controls)


def writes(rig, plan, *steps, **fields):
    """The calls that the plan makes."""
    rig.submit(*steps, plan=plan, **fields)
    made = []
    while call := rig.next_call(plan):
        rig.report(call, "success")
        made.append(call)
    return made


def names_in(rig, tenant=None):
    """The names of what plans share, and the provider keys, after one of each."""
    fields, empty = {"token": TOKEN, "tenant": tenant}, rig.store.backup()
    keys = [writes(rig, name, one, **fields)[0].intent.key for name, one in KEYED.items()]
    rig.next_call(Caller(rig, TOKEN).store(tenant=tenant))
    rig.submit({"id": "a", "agent": TURN}, **fields)
    rig.next_call()
    names = {name for name in rig.records if name.startswith(("record:", "call:", "session:"))}
    rig.restart_store(empty)
    put_back = (name for name in rig.records if name.startswith("lost:") and "step's" in str(rig.records[name]))
    return {name[:20] for name in [*names, *keys, *put_back]}


def test_a_plan_with_no_tenant_has_the_names_and_provider_keys_that_it_had_before_there_were_tenants():
    assert names_in(Rig(shop())) == {
        "96deeecfc250d6205d58",
        "aa0bd2627c339f1c473f",
        "call:d2c8a3a492a8019",
        "call:e385a871264ee58",
        "d10c88c7f00963da567d",
        "lost:46ec6b40df08bd8",
        "record:5d10aeab796b3",
        "record:c7656b8757754",
        "record:de06f63aecabf",
        "session:f2b6f68406c0",
    }


def test_two_tenants_and_nobody_have_no_name_or_provider_key_in_common():
    found = [names_in(Rig(gate_with()), tenant) for tenant in (None, "acme", "beta")]
    assert len(set().union(*found)) == 3 * len(found[0])


@pytest.mark.parametrize("key", KEYED)
def test_an_equal_key_is_written_once_for_each_tenant(key):
    rig, tenants = Rig(), [None, "acme", "beta", "Acme"]
    made = [len(writes(rig, f"p{n}", KEYED[key], tenant=tenant)) for n, tenant in enumerate(tenants * 2)]
    assert made == [1] * 4 + [0] * 4


def test_one_tenants_doubt_does_not_hold_up_another():
    rig = Rig()
    rig.submit(step("a", "t.named"), tenant="acme")
    rig.play("timeout")
    assert len(writes(rig, "q", step("a", "t.named", args={"ref": "a", "n": 2}), tenant="beta")) == 1


def test_a_tenant_cannot_pass_for_the_principal_of_its_name():
    rig = Rig(shop(name="acme"))
    writes(rig, "p", step("a", idempotency_key="a"), token=TOKEN)
    rig.gate = gate_with({"t.write": {"idempotency_key": "${args.ref}"}})
    assert len(writes(rig, "q", step("a"), tenant="acme")) == 1


def test_a_tenants_key_is_not_looked_for_among_release_1s(monkeypatch):
    monkeypatch.setattr(legacy_keys, "spellings", lambda *_: None)  # too many, so that a person would be asked
    rig = Rig()
    rig.records[UPGRADE] = {"until": rig.now + 100}
    assert [len(writes(rig, str(one), KEYED["step's"], tenant=one)) for one in (None, "acme")] == [0, 1]


def test_a_write_that_is_put_back_stays_its_tenants():
    rig = Rig()
    rig.start_worker()
    empty = rig.store.backup()
    for plan in "pq":
        writes(rig, plan, step(plan, "t.named"), tenant="acme")
    rig.restart_store(empty)
    assert len(writes(rig, "p", step("p", "t.named"), tenant="beta")) == 1
    assert writes(rig, "q", step("q", "t.named"), tenant="acme") == []
    assert writes(rig, "r", step("p", "t.named"), tenant="acme") == []


@pytest.mark.parametrize("request_", [{}, {"scope": None}, {"key": "k"}])
def test_equal_single_calls_are_one_only_within_a_tenant(request_):
    rig, repeated = Rig(), []
    for tenant in [None, "acme", "beta"] * 2:
        plan = Caller(rig).store(tenant=tenant, **request_)
        if call := rig.next_call(plan):
            rig.report(call, "success", output={"for": call.tenant})
        result = Caller(rig).result(plan)
        assert result.output == {"for": tenant}
        repeated.append(result.repeated)
    assert repeated == [False] * 3 + [True] * 3


def test_a_repeat_is_not_given_the_result_of_another_tenant_that_has_come_by_the_first_calls_id():
    rig = Rig()
    first, repeat = (Caller(rig).store(tenant="acme") for _ in range(2))
    rig.play("success", plan=first), rig.ran_out(repeat)
    rig.journals[first].clear()
    Caller(rig).store(tenant="beta", plan_id=first)
    with pytest.raises(PlanwardError, match="has expired"):
        Caller(rig).result(repeat)


@pytest.mark.parametrize("tenant", ["", "a b", "acme\n", "é", "a" * 201, 7, ["acme"]])
def test_a_call_with_a_malformed_tenant_is_its_callers_fault(tenant):
    with pytest.raises(PlanwardError, match="is not a tenant") as error:
        Caller(Rig()).store(tenant=tenant)
    assert error.value.code == "invalid_input"


@pytest.mark.parametrize("fields", [{"tenant": ""}, {"tenant": "acme", "_more": [{"tenant": "beta"}]}])
def test_a_blank_tenant_is_not_taken_for_none_and_a_model_cannot_fold_another_in(fields):
    with pytest.raises(PlanwardError, match="tenant"):
        parse_plan({"steps": [step("a")], **fields})


@pytest.mark.parametrize(
    ("globs", "tenant", "why"),
    [
        (["eu-*", "acme"], "eu-1", None),
        (["eu-*", "acme"], "EU-1", "tenant: shop may not name the tenant EU-1."),
        (["*"], None, "must name a tenant"),
        ([], "acme", "may not name a tenant"),
    ],
)
def test_a_principal_names_only_its_tenants(globs, tenant, why):
    rig = Rig(shop(*globs))
    assert len(writes(rig, "p", step("a"), token=TOKEN, tenant=tenant)) == (not why)
    assert not why or (rig.status().error.kind == "denied" and why in rig.status().error.message)
    assert {change.tenant for change in rig.changes["p"] + rig.refold()[1]} == {tenant}


@pytest.mark.parametrize(("before", "tenant", "goes_on"), [(["acme"], "acme", False), ([], None, True)])
def test_a_running_plan_loses_a_tenant_that_is_taken_away_but_need_not_gain_one(before, tenant, goes_on):
    rig = Rig(shop(*before))
    rig.submit(step("a"), token=TOKEN, tenant=tenant)
    rig.gate = shop("beta")
    assert bool(rig.next_call()) == goes_on


@pytest.mark.parametrize(("old", "new"), [("acme", "beta"), ("acme", None), (None, "acme"), ("acme", "acme")])
def test_only_its_own_tenant_continues_a_plan(old, new):
    rig = Rig()
    rig.submit(step("a"), tenant=old)
    rig.submit(step("a"), plan="q", tenant=new, continues="p")
    rig.wake(PLAN)
    assert (rig.states["p"].successor == "q") == (old == new)
    assert old == new or "tenant" in rig.status("q").error.message
    assert old == new or str(old) not in rig.status("q").error.message


def test_an_id_that_another_tenant_has_is_a_conflict_that_continuing_would_not_mend():
    rig = Rig()
    rig.submit(step("a"), tenant="acme")
    with pytest.raises(PlanwardError, match=r"exists with another tenant. Give this one a new plan_id.$"):
        rig.submit(step("a"), tenant="beta")


@pytest.mark.parametrize(
    ("when", "denied"),
    [
        ("${tenant} == 'acme'", ["acme"]),
        ("${tenant} != 'acme'", [None, "42"]),
        ("${tenant} == null", [None]),
        ("!(${tenant} in ['acme'])", [None, "42"]),
        ("${tenant}.startsWith('ac')", [None, "acme"]),
        ("${tenant} == 42", ["42"]),
    ],
)
def test_a_rule_reads_the_tenant_and_denies_what_it_cannot_judge(when, denied):
    rig = Rig(gate_with(rules=[{"name": "r", "tool": "*", "when": when, "then": "deny"}]))
    assert [one for one in (None, "acme", "42") if not writes(rig, str(one), step("a"), tenant=one)] == denied


@pytest.mark.parametrize("way", ["key", "continues", "lost", "lost, key", "lost, continues", "intent kept"])
def test_a_doubt_keeps_its_address_when_it_is_taken_over(way):
    rig, write = Rig(), step("a", "t.findable", idempotency_key="k")
    rig.start_worker()
    rig.submit(write, tenant="acme")
    backup = rig.store.backup()
    rig.now += 1
    call = rig.next_call()
    backup = rig.store.backup() if way == "intent kept" else backup
    assert rig.decide("p", lambda tx: outcomes.record_address(tx, call.job, call.intent, "own"))
    rig.report(call, "timeout")
    if way in ("key", "continues"):
        while lookup := rig.next_call():
            rig.report(lookup, "unavailable")
        rig.resolve("fail")
    else:
        rig.restart_store(backup)
    plan = "q" if way.endswith(("key", "continues")) else "p"
    if plan == "q":
        rig.submit(write, plan="q", tenant="acme", continues="p" if way.endswith("continues") else None)
        if way.endswith("continues"):
            rig.wake(PLAN)
    lookup = rig.next_call(plan)
    assert (lookup.intent.purpose, lookup.settles_a_doubt, lookup.address) == ("lookup", True, "own")


def test_a_write_that_nobody_remembers_is_not_taken_to_have_gone_to_the_services_own_address():
    rig = Rig()
    _, sender = rig.start_worker(), rig.start_worker()
    rig.submit(step("a", "t.keyed"), tenant="acme")
    backup = rig.store.backup()
    rig.now += 1
    rig.play("success")
    rig.look()
    rig.kill(sender)
    rig.restart_store(backup)
    repeat = rig.next_call()
    assert repeat.settles_a_doubt and repeat.address is not None


@pytest.mark.parametrize("is_accepted", [True, False])
@pytest.mark.parametrize(
    ("sender", "status"), [({}, "cancelled"), ({"tenant": "beta"}, "success"), ({"token": TOKEN + "4"}, "success")]
)
def test_a_stop_that_is_put_back_reaches_only_its_senders_plan(sender, status, is_accepted):
    tokens = {"shop": TOKEN, "mall": TOKEN + "4"}
    rig = Rig(gate_with(principals={n: {"token": t, "allow": ["*"], "tenants": ["*"]} for n, t in tokens.items()}))
    rig.start_worker()
    empty, first = rig.store.backup(), {"token": TOKEN, "tenant": "acme"}
    rig.submit(step("a"), accept=is_accepted, **first)
    rig.steer("cancel")
    rig.restart_store(empty)
    writes(rig, "p", step("a"), **first | sender)
    assert rig.status().status == status
