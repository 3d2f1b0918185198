"""Groups and continued plans, in the console and in the commands that follow a plan."""

import re

import pytest

from support.bank import LOST_REPLY, refusal
from support.console import CARD, words
from support.deployment import send
from support.processes import PLANWARD, until


def rows(response):
    return re.findall(r'<details id="step-([^"]*)"', response.text)


def test_a_group_its_items_and_their_steps_each_have_a_page(api, console):
    pay = {"id": "pay", "tool": "bank.send", "args": {"ref": "pay-${item.n}", "cents": 1, "card": "${item.number}"}}
    fee = {"id": "fee", "tool": "bank.send", "args": {"ref": "fee-${item.n}", "cents": 1}}
    api.site.bank.plan("send", "fee-10", refusal(402))
    api.site.bank.plan("send", "fee-11", LOST_REPLY)
    items = [{"n": n, "number": CARD} for n in range(12)]
    group = {"id": "g", "for_each": "${inputs.items}", "on_failure": "rollback", "steps": [pay, fee]}
    plan_id = api.submit("billing", group, send("last"), inputs={"items": items}, until_it_is="escalated")
    otto, here = console("otto"), f"/plans/{plan_id}"
    plan, each, item, step = (otto.get(here + path) for path in ("", "/steps/g", "/steps/g[10]", "/steps/g[11].fee"))

    assert rows(plan) == ["g", *(f"g[{n}]" for n in (0, 1, 2, 3, 4, 5, 10, 11)), "last"]
    assert "g[11].fee needs a person." in words(plan)
    assert "pay 11 success 1 rolled back fee 1 escalated 1 failed 10 success" in words(each)
    assert rows(otto.get(f"{here}/steps/g?status=escalated")) == ["g[11]"]
    assert (rows(item), item.text.count('class="node ')) == (["g[10].pay", "g[10].fee"], 2)
    assert "Part of g[11]" in words(step)
    assert "Just g[11] is rolled back" in words(otto.get(f"/cases/{api.site.case(plan_id).escalation_id}"))
    status = api.ask("otto", f"GET /v1{here}")
    assert status.json()["steps"]["g[0].pay"]["args"]["card"] == "•••"
    assert not any(CARD in page.text for page in (plan, each, item, step, status))


@pytest.mark.slow
def test_run_continues_a_plan_from_the_file_that_has_its_id(api, console, monkeypatch):
    site, otto, old = api.site, console("otto"), api.unique("job")
    monkeypatch.setitem(site.env, "PLANWARD_TOKEN", "token-of-billing-for-tests")
    site.bank.plan("send", "lost", LOST_REPLY)
    api.submit("billing", send("kept"), send("dropped"), send("lost"), plan_id=old, until_it_is="escalated")
    wait = {"id": "g", "for_each": list(range(5)), "steps": [{"id": "w", "wait_for": "go"}]}
    file = site.write("mended.json", {"plan_id": old, "steps": [send("kept"), wait]})
    assert f"add --continues {old}" in site.cli("submit", file).stderr

    waiting = site.cli("run", file, "--continues", old)
    [new] = re.findall(r"so this one is (\S+)\.\n", waiting.stderr)
    case = site.case(old).escalation_id
    assert (waiting.returncode, f"escalations resolve {case}" in waiting.stderr) == (3, True)
    assert f"It continues {old} , and waits" in words(otto.get(f"/plans/{new}"))

    api.service.resolve(case, "done", by="otto")
    run = site.spawn(PLANWARD, "run", file, "--continues", old)
    until(lambda: "More items wait" in run.output())
    assert re.findall(rf"planward signal {new} '(.*)'", run.output()) == ["g[0].go", "g[1].go", "g[2].go"]
    page = words(otto.get(f"/plans/{new}"))
    assert f"Continues {old}" in page
    assert "2 inherited writes that no step has taken dropped@earlier1" in page
    assert "The step kept has taken it" in words(otto.get(f"/plans/{new}/steps/kept@earlier1"))
    assert f"Plan {new} continues this one" in words(otto.get(f"/plans/{old}"))
    assert "Roll that one back" in words(otto.get(f"/plans/{old}/rollback"), 409)
    api.service.steer(new, "cancel", by="otto")

    refused = site.cli("run", site.write("other.json", {"steps": [send("x")]}), "--continues", old)
    assert (refused.returncode, "has continued it already" in refused.stdout) == (2, True)
