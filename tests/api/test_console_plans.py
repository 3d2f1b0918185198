"""The console's pages of plans and tools, in this process, as each role sees them."""

import gc
import re

from planward.contracts.storage import Storage
from planward.store.reading import Reader
from planward.store.redis import retention
from planward.web.console.rendering import plan_url
from support.bank import refusal
from support.console import CARD, listed, post, values, words
from support.deployment import balance, send
from support.processes import until
from support.web import ROLES, client_of

COMMANDS = ("hold", "resume", "cancel", "rollback")
WAIT = {"id": "pause", "wait_for": "go"}


def offered(response):
    return re.findall(rf'href="/plans/[^/"]+/({"|".join(COMMANDS)})"', response.text)


def confirm(client, path, **fields):
    return post(client, path, premise=values(client.get(path), "premise")[0], **fields)


def test_each_role_on_each_route_and_the_commands_that_apply(api, console):
    site, bank = api.site, api.site.bank
    plan_id, billing = "a/b %2F?#é", client_of(site, "billing")
    billing.submit({"plan_id": plan_id, "steps": [send("a"), send("b", "bank.send_idempotent"), WAIT, send("c")]})
    until(lambda: billing.status(plan_id).steps["pause"].status == "waiting")
    here = plan_url(plan_id)
    people = {name: console(name) for name in ROLES}
    for path in ("/plans", "/tools", here, f"{here}/steps/a", *(f"{here}/{command}" for command in COMMANDS)):
        assert console().get(path).headers["location"].startswith("/sign-in")
    for name, person in people.items():
        sees, steers = name != "shop", name in ("billing", "otto")
        assert (plan_id in listed(person.get("/plans"))) == sees
        assert listed(person.get("/plans", params={"id": plan_id})) == [plan_id] * sees
        assert (here in person.get("/plans", params={"id": plan_id}).text) == sees
        assert [person.get(path).status_code for path in (here, f"{here}/steps/a")] == [200 if sees else 404] * 2
        assert offered(person.get(here)) == ["hold", "cancel", "rollback"] * steers
        assert ("Latency" in words(person.get("/tools"))) == (name not in ("billing", "shop"))
        for command in () if steers else COMMANDS:
            answers = person.get(f"{here}/{command}"), post(person, f"{here}/{command}")
            assert [answer.status_code for answer in answers] == [403 if sees else 404] * 2
    owner, otto = people["billing"], people["otto"]
    assert otto.post(f"{here}/cancel").status_code == 403  # with no CSRF token
    assert console().post(f"{here}/cancel").headers["location"] == "/sign-in"
    assert billing.status(plan_id).status == "running"

    assert "It is not on hold" in words(owner.get(f"{here}/resume"), 409)
    assert post(owner, f"{here}/hold").headers["location"] == here
    assert offered(owner.get(here)) == ["resume", "cancel", "rollback"]
    confirm(owner, f"{here}/resume")
    post(owner, f"{here}/hold")
    assert "Your hold replaces the one by billing" in words(otto.get(f"{here}/hold"), 200)
    post(otto, f"{here}/hold", note="Checking the books")
    assert "otto put this plan on hold just now . Checking the books" in words(owner.get(here))
    assert offered(owner.get(here)) == []
    assert owner.get(f"{here}/resume").status_code == post(owner, f"{here}/resume").status_code == 403

    preview = words(otto.get(f"{here}/cancel"))
    assert "with 2 steps never run" in preview and "2 writes will stand" in preview
    confirm(otto, f"{here}/cancel", note="Not needed")
    assert (site.ended(plan_id).status, offered(owner.get(here))) == ("cancelled", ["rollback"])
    assert "has ended" in words(post(otto, f"{here}/hold"), 409)
    undone, _, others = words(owner.get(f"{here}/rollback")).partition("Will stay, or may")
    assert "a bank.send will be undone with bank.reverse" in undone and "b bank.send_idempotent stays" in others
    bank.plan("reverse", "a", refusal(400))
    confirm(owner, f"{here}/rollback")
    case = site.case(plan_id)
    assert "1 open escalation" in words(page := otto.get(here)) and f"/cases/{case.escalation_id}" in page.text
    assert post(people["rita"], f"/cases/{case.escalation_id}", action="retry").status_code == 303
    assert (site.ended(plan_id).status, offered(otto.get(here))) == ("rolled_back", [])
    assert {"a", "b", "c"} & {*bank.refs()} == {"b"}
    page = otto.get(here)
    assert re.findall(
        r"(\w+) (put|resumed|cancelled|asked|chose) (?:the|for a|retry for the undo of a)", words(page)
    ) == [
        ("billing", "put"),
        ("billing", "resumed"),
        ("billing", "put"),
        ("otto", "put"),
        ("otto", "cancelled"),
        ("billing", "asked"),
        ("rita", "chose"),
    ]
    assert "a:undo" not in page.text + otto.get(f"{here}/steps/a").text
    assert otto.get("/plans/none").status_code == people["rita"].get("/plans/none/steps/a").status_code == 404
    for path in ("steps/a:undo", "steps/z", "erase"):
        assert otto.get(f"{here}/{path}").status_code == 404
    assert 'Did you mean "failed"' in words(otto.get(here, params={"status": "faild"}), 422)

    billing.erase(plan_id, by="otto")
    for path in (here, f"{here}/steps/a", f"{here}/rollback"):
        assert "otto erased its journal" in words(owner.get(path), 410)
        assert people["shop"].get(path).status_code == 404
    assert "erased" in words(owner.get("/plans", params={"id": plan_id}))
    site.ended(billing.submit({"plan_id": "old", "steps": [balance("x")]}))
    until(lambda: retention.expire(site.connection, Storage(retention="1ms")) and not api.service.known_status("old"))
    assert "This plan has expired" in words(owner.get("/plans/old"), 410)


def test_a_command_is_not_carried_out_on_a_plan_that_has_changed_since_its_preview(api, console):
    site, otto = api.site, console("otto")
    api.submit("billing", send("first"), balance("b", requires_approval=True), send("second"), plan_id=".")
    here, case = plan_url("."), site.case(".")
    assert f'href="{here}"' in otto.get("/plans").text
    [seen] = values(otto.get(f"{here}/rollback"), "premise")
    site.client.resolve(case.escalation_id, "approve", by="rita")
    site.ended(".")
    stale = post(otto, f"{here}/rollback", premise=seen, note="my note")
    assert re.search("Nothing was done.* second bank.send will be undone", words(stale, 409))
    assert (site.client.status(".").status, values(stale, "note")) == ("success", ["my note"])

    for status in (303, 409):
        assert post(otto, f"{here}/rollback", premise=values(stale, "premise")[0]).status_code == status
    assert (site.ended(".").status, len(site.bank.asked("reverse", "second"))) == ("rolled_back", 1)


def test_secrets_stay_masked_wherever_they_turn_up(api, console):
    site, owner, otto = api.site, console("billing"), console("otto")
    pay = {"id": "pay", "tool": "bank.send", "args": {"ref": "pay", "cents": 1, "card": CARD}}
    hops = [
        {"id": "one", "tool": "py.echo", "args": {"data": "Paid by ${steps.pay.output.card}"}},
        {"id": "two", "tool": "py.ask", "args": {"data": "${steps.one.output.data}"}},
    ]
    api.submit("billing", pay, *hops, pay | {"id": "later"}, plan_id="secret", until_it_is="escalated")
    paths = ["/plans", "/plans/secret", *(f"/plans/secret/steps/{name}" for name in ("pay", "one", "two", "later"))]
    assert not any(CARD in words(person.get(path), 200) for path in paths for person in (owner, otto))
    assert '"data": "Paid by •••"' in words(owner.get("/plans/secret/steps/two"))
    with client_of(site, "billing") as billing:
        refused = {"plan_id": "refused", "goal": f"Charge {CARD}", "metadata": {"card": CARD}}
        site.ended(billing.submit(refused | {"steps": [{"tool": "bank.sned"}]}))
    assert "Charge •••" in words(owner.get("/plans/refused"))


def test_a_secret_in_a_large_shared_value_is_masked_and_an_erased_plan_is_not_kept(api, console):
    card, rita = "4242" * 1000, console("rita")
    paying = {"tool": "bank.send", "args": {"ref": api.unique("large"), "cents": 1, "card": "${inputs.card}"}}
    echo = {"tool": "py.echo", "args": {"data": "Paid by ${inputs.card}"}}
    plan_id = api.submit("otto", paying, echo, inputs={"card": card}, until_it_is="success")
    shown = api.ask("rita", f"GET /v1/plans/{plan_id}").text
    assert "Paid by •••" in shown and card not in shown
    assert rita.get(f"/plans/{plan_id}").status_code == 200

    def readers():
        return [one for one in gc.get_objects() if type(one) is Reader and one.plan_id == plan_id]

    assert len(readers()) == 2
    api.site.client.erase(plan_id, by="another process")
    api.service.forget_erased()
    gc.collect()
    assert readers() == []
    assert "erased" in rita.get(f"/plans/{plan_id}").text
