"""The console's long plans and long lists, and the figures of its tools."""

import html
import re

from support.bank import LOST_REPLY, refusal
from support.console import console_of, listed, words
from support.deployment import BANK, send
from support.processes import until
from support.web import PRINCIPALS, client_of

UNDOABLE = {"undo": {"tool": "bank.reverse", "args": {"id": "${output.id}"}}}
WAIT = {"id": "pause", "wait_for": "go"}


def next_page(response):
    found = re.search(r'href="([^"#]*)[^"]*" data-key="n"', response.text)
    return found and html.unescape(found[1])


def test_long_plans_and_lists_are_paged(site, bank):
    more = {
        "base_url": "${env.BANK_URL}",
        "tools": {f"t{n:03}": {"request": "GET /accounts/{ref}"} for n in range(500)},
    }
    tools = {
        "bank.send": UNDOABLE | {"slo": {"error_rate": "1%"}, "breaker": {"failures": 1, "cooldown": "1h"}},
        "more.t499": {"deprecated": {"replacement": "bank.balance", "sunset": "2020-01-01"}, "queue": "slow"},
    }
    site.start(principals=PRINCIPALS, tools=tools, http={"bank": BANK, "more": more})
    billing = client_of(site, "billing")
    site.ended(billing.submit({"steps": [send("pay")]}))
    with console_of(site) as client:
        owner, otto = client("billing"), client("otto")
        bank.plan("balance", "57", refusal(400))
        each = {"id": "each", "tool": "bank.balance", "for_each": [str(n) for n in range(60)], "on_failure": "continue"}
        steps = [each | {"args": {"ref": "${item}"}}, *({"id": f"s{n}", "tool": "py.echo"} for n in range(55)), WAIT]
        billing.submit({"plan_id": "long", "steps": steps})
        until(lambda: billing.status("long").steps["pause"].status == "waiting")
        assert "51 to 57 of 57 steps" in words(owner.get("/plans/long"))  # it opens where the plan stands
        first = owner.get("/plans/long?page=1")
        assert "55 steps" in words(first) and "See all 60 items" in words(first) and 'id="step-each[57]"' in first.text
        assert re.findall('id="step-(.*?)"', owner.get("/plans/long/steps/each?status=failed").text) == ["each[57]"]
        assert "51 to 60 of 60 items" in words(owner.get("/plans/long/steps/each?page=99"))
        assert "Output (shortened)" in words(first) and "shortened" not in words(owner.get("/plans/long/steps/each"))

        bank.plan("send", "lost", LOST_REPLY)
        site.case(billing.submit({"plan_id": "lost", "steps": [send("lost")]}))
        billing.hold_tools("more.t25?", by="otto")
        until(lambda: "missed errors ≤ 1%" in words(otto.get("/tools?find=bank.send@1&window=90m")))
        row = words(otto.get("/tools?find=bank.send@1"))
        assert "write undone by bank.reverse a person is asked open 2 1 doubt 50%" in row
        assert "Queue slow retired On 2020-01-01 . Use bank.balance" in words(otto.get("/tools?find=T499"))
        page = otto.get("/tools")
        assert listed(page)[:3] == ["bank.send", "more.t250", "more.t251"] and "11 in trouble" in words(page)
        assert listed(otto.get("/tools?sort=calls"))[0] == "bank.balance"
        names = listed(page)
        while following := next_page(page):
            names += listed(page := otto.get(following))
        assert len(names) == len(set(names)) > 500
        assert "missed" not in words(owner.get("/tools?sort=calls"))
        for query, why in (("window=soon", "not a duration"), ("window=31d", "at most 30d"), ("sort=cals", '"calls"')):
            assert why in words(otto.get(f"/tools?{query}"), 422)

        site.workers[0].crash()
        for number in range(120):  # those of one millisecond are in the order of their ids
            billing.submit({"plan_id": f"{number:03}-{'Odd' if number % 2 else 'even'}", "steps": [WAIT]})
        page = owner.get("/plans?id=odd&status=queued")
        rest = owner.get(next_page(page))
        assert listed(page) + listed(rest) == [f"{number:03}-Odd" for number in range(119, 0, -2)]
        assert (len(listed(page)), next_page(rest)) == (50, None)
        assert listed(owner.get("/plans?status=escalated")) == ["lost"]
        assert listed(owner.get(next_page(owner.get("/plans"))))[0] == "069-Odd"
        assert "No plan matches" in words(owner.get("/plans?id=none"))
        assert owner.get("/plans?after=x").status_code == owner.get("/plans?status=x").status_code == 422
