"""What the console, the API and the commands say of plans that have gone wrong in part."""

import json

from support.bank import Mishap, refusal
from support.console import CARD, post, values, words
from support.deployment import send
from support.processes import until


def each(refs, **fields):
    return {"id": "pay", "for_each": refs, "tool": "bank.send", "args": {"ref": "${item}", "cents": 1}, **fields}


def test_failed_items_do_not_read_as_a_success(api, console):
    refs = [api.unique("refused") for _ in range(5)]
    for ref in refs:
        api.site.bank.plan("send", ref, refusal(402))
    plan_id = api.submit("billing", each(refs, on_failure="continue"), until_it_is="success")
    page = words(console("otto").get(f"/plans/{plan_id}"), 200)
    assert "finished 0/5 done" in page and "Of its 5 items: 5 failed." in page and "It went on after 5 failures" in page
    assert "5/5" not in page and "success 0 of 1" in words(console("otto").get("/plans", params={"q": plan_id}))
    assert api.ask("otto", f"GET /v1/plans/{plan_id}").json()["steps"]["pay"]["status"] == "success"


def test_a_held_plans_steps_are_held_and_its_inputs_are_shown_masked(api, console):
    otto, wait = console("otto"), {"id": "g", "steps": [{"id": "w", "wait_for": "go"}]}
    pay = {"tool": "bank.send", "args": {"ref": "r", "cents": "${inputs.cents}", "card": "${inputs.number}"}}
    plan_id = api.submit("billing", wait, pay, inputs={"number": CARD, "cents": 1250}, goal=f"Charge {CARD}")
    until(lambda: "g.w" in api.service.status(plan_id).steps)
    here = f"/plans/{plan_id}"
    post(otto, f"{here}/hold")
    page = words(otto.get(here))
    assert "g group of 1 step , held" in page and "running" not in page
    assert 'Inputs { "number": "•••", "cents": 1250 }' in page and CARD not in page
    assert api.ask("otto", f"GET /v1{here}").json()["inputs"] == {"number": "•••", "cents": 1250}
    assert api.ask("billing", f"GET /v1{here}").json()["inputs"]["number"] == CARD
    assert 'inputs: {"number": "•••", "cents": 1250}' in api.site.cli("status", plan_id).stdout
    api.service.steer(plan_id, "cancel", by="otto")


def test_rolled_back_does_not_hide_a_write_that_stands(api, console):
    otto, kept = console("otto"), api.unique("kept")
    plan_id = api.submit("billing", send(api.unique("back")), send(kept, "bank.send_idempotent"), until_it_is="success")
    here = f"/plans/{plan_id}"
    post(otto, f"{here}/rollback", premise=values(otto.get(f"{here}/rollback"), "premise")[0])
    assert api.site.ended(plan_id).status == "rolled_back"
    warning = "The rollback is not complete: 1 write was not undone."
    assert warning in (page := words(otto.get(here))) and "Its write was not undone." in page
    assert api.ask("otto", f"GET /v1{here}").json()["warnings"] == [warning]
    assert warning in api.site.cli("status", plan_id).stdout
    assert warning in words(otto.get("/plans", params={"q": plan_id}))


def test_the_tools_page_tells_failing_from_recovered_and_forgets_an_erased_plans_error(api, console):
    site, otto, ref = api.site, console("otto"), api.unique("down")

    def row():
        return words(otto.get("/tools", params={"find": "bank.send@1"}), 200)

    site.bank.plan("send", ref, Mishap(status=401, body={"error": f"No access to {CARD} for Ada"}))
    pay = {"tool": "bank.send", "args": {"ref": ref, "cents": 1, "card": CARD}, "on_failure": "stop"}
    plan_id = api.submit("billing", pay, until_it_is="failed")
    page = until(lambda: plan_id in (page := row()) and page)
    assert "failing Last error just now : unauthorized" in page and "1 in trouble" in page
    assert "No access to ••• for Ada" in page and CARD not in page
    error = json.loads(site.cli("slo", "bank.send", "--json").stdout)["last_error"]
    assert (error["plan_id"], error["answered_at"], CARD in str(error)) == (plan_id, None, False)
    assert "Last error" not in words(console("billing").get("/tools"))

    api.submit("billing", send(api.unique("up")), until_it_is="success")
    assert "in trouble" not in until(lambda: "recovered Last error" in (page := row()) and page)
    site.client.erase(plan_id, by="otto")
    assert "unauthorized" in (page := row()) and "Ada" not in page and plan_id not in page
