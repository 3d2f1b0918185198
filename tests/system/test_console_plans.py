"""The console's pages of plans and tools, in this process, as each role sees them."""

import html
import re

import pytest

from planward.contracts.storage import Storage
from planward.store import retention
from planward.web.console.rendering import plan_url
from support.bank import LOST_REPLY, refusal
from support.console import console_of, post
from support.deployment import BANK, balance, send
from support.processes import until
from support.web import PRINCIPALS, ROLES, client_of

CARD = "4111111111111111"
UNDOABLE = {"undo": {"tool": "bank.reverse", "args": {"id": "${output.id}"}}, "sensitive": ["card"]}
COMMANDS = ("hold", "resume", "cancel", "rollback")
WAIT = {"id": "pause", "wait_for": "go"}


@pytest.fixture(autouse=True)
def _the_sites_variables(site, monkeypatch):
    for name in ("BANK_URL", "BANK_TOKEN"):
        monkeypatch.setenv(name, site.env[name])


def words(response, status=200):
    assert response.status_code == status, response.text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text.partition("<main")[2])).split())


def offered(response):
    return re.findall(rf'href="/plans/[^/"]+/({"|".join(COMMANDS)})"', response.text)


def listed(response):
    return [html.unescape(name) for name in re.findall(r'<th scope="row">\s*<a [^>]*>([^<]*)', response.text)]


def next_page(response):
    found = re.search(r'href="([^"#]*)[^"]*" data-key="n"', response.text)
    return found and html.unescape(found[1])


def test_each_role_on_each_route_and_the_commands_that_apply(site, bank):
    site.start(principals=PRINCIPALS, tools={"bank.send": UNDOABLE})
    plan_id, billing = "a/b %2F?#é", client_of(site, "billing")
    billing.submit({"plan_id": plan_id, "steps": [send("a"), send("b", "bank.send_keyed"), WAIT, send("c")]})
    until(lambda: billing.status(plan_id).steps["pause"].status == "waiting")
    here = plan_url(plan_id)
    with console_of(site) as client:
        people = {name: client(name) for name in ROLES}
        for path in ("/plans", "/tools", here, f"{here}/steps/a", *(f"{here}/{command}" for command in COMMANDS)):
            assert client().get(path).headers["location"].startswith("/sign-in")
        for name, person in people.items():
            sees, steers = name != "shop", name in ("billing", "otto")
            assert (
                listed(person.get("/plans")) == listed(person.get("/plans", params={"id": plan_id})) == [plan_id] * sees
            )
            assert (here in person.get("/plans", params={"id": plan_id}).text) == sees
            assert [person.get(path).status_code for path in (here, f"{here}/steps/a")] == [200 if sees else 404] * 2
            assert offered(person.get(here)) == ["hold", "cancel", "rollback"] * steers
            assert ("Latency" in words(person.get("/tools"))) == (name not in ("billing", "shop"))
            for command in () if steers else COMMANDS:
                answers = person.get(f"{here}/{command}"), post(person, f"{here}/{command}")
                assert [answer.status_code for answer in answers] == [403 if sees else 404] * 2
        owner, otto = people["billing"], people["otto"]
        assert otto.post(f"{here}/cancel").status_code == 403  # with no CSRF token
        assert client().post(f"{here}/cancel").headers["location"] == "/sign-in"
        assert billing.status(plan_id).status == "running"

        assert "It is not on hold" in words(owner.get(f"{here}/resume"), 409)
        assert post(owner, f"{here}/hold").headers["location"] == here
        assert offered(owner.get(here)) == ["resume", "cancel", "rollback"]
        post(owner, f"{here}/resume")
        post(otto, f"{here}/hold", note="Checking the books")
        assert "otto put this plan on hold just now . Checking the books" in words(owner.get(here))
        assert offered(owner.get(here)) == []
        assert owner.get(f"{here}/resume").status_code == post(owner, f"{here}/resume").status_code == 403

        preview = words(otto.get(f"{here}/cancel"))
        assert "with 2 steps never run" in preview and "2 writes will stand" in preview
        post(otto, f"{here}/cancel", note="Not needed")
        assert (site.ended(plan_id).status, offered(owner.get(here))) == ("cancelled", ["rollback"])
        assert "has ended" in words(post(otto, f"{here}/hold"), 422)
        undone, _, others = words(owner.get(f"{here}/rollback")).partition("Not certain to be undone")
        assert "a bank.send will be undone with bank.reverse" in undone and "b bank.send_keyed stays" in others
        bank.plan("reverse", "a", refusal(400))
        post(owner, f"{here}/rollback")
        case = site.case(plan_id)
        assert "1 open case" in words(page := otto.get(here)) and f"/cases/{case.escalation_id}" in page.text
        assert post(people["rita"], f"/cases/{case.escalation_id}", action="retry").status_code == 303
        assert (site.ended(plan_id).status, bank.refs(), offered(otto.get(here))) == ("rolled_back", ["b"], [])
        page = otto.get(here)
        assert re.findall(
            r"(\w+) (put|resumed|cancelled|rolled|chose) (?:the|retry for the undo of a)", words(page)
        ) == [
            ("billing", "put"),
            ("billing", "resumed"),
            ("otto", "put"),
            ("otto", "cancelled"),
            ("billing", "rolled"),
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
        until(lambda: retention.expire(site.connection, Storage(retention="1ms")))
        assert "This plan has expired" in words(owner.get("/plans/old"), 410)


def test_secrets_stay_masked_and_long_plans_and_lists_are_paged(site, bank):
    more = {
        "base_url": "${env.BANK_URL}",
        "tools": {f"t{n:03}": {"request": "GET /accounts/{ref}"} for n in range(500)},
    }
    tools = {
        "bank.send": UNDOABLE | {"slo": {"error_rate": "1%"}, "breaker": {"failures": 1, "cooldown": "1h"}},
        "more.t499": {"deprecated": {"replacement": "bank.balance", "sunset": "2020-01-01"}, "queue": "slow"},
    }
    site.start(workers=0, principals=PRINCIPALS, tools=tools, http={"bank": BANK, "more": more})
    billing = client_of(site, "billing")
    pay = {"id": "pay", "tool": "bank.send", "args": {"ref": "pay", "cents": 1, "card": CARD}}
    hops = [
        {"id": "one", "tool": "py.echo", "args": {"data": "Paid by ${steps.pay.output.card}"}},
        {"id": "two", "tool": "py.ask", "args": {"data": "${steps.one.output.data}"}},
    ]
    billing.submit({"plan_id": "secret", "steps": [pay, *hops, pay | {"id": "later"}]})
    paths = ["/plans", "/plans/secret", *(f"/plans/secret/steps/{name}" for name in ("pay", "one", "two", "later"))]
    with console_of(site) as client:
        owner, otto = client("billing"), client("otto")
        assert not any(CARD in words(otto.get(path)) for path in paths)  # no worker has said what is sensitive
        site.add_worker()
        site.case("secret")
        assert not any(CARD in person.get(path).text for path in paths for person in (owner, otto))
        assert '"data": "Paid by •••"' in words(owner.get("/plans/secret/steps/two"))
        refused = {"plan_id": "refused", "goal": f"Charge {CARD}", "steps": [pay | {"tool": "bank.sned"}]}
        site.ended(billing.submit(refused))
        assert "Charge •••" in words(owner.get("/plans/refused"))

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
        for number in range(120):
            billing.submit({"plan_id": f"{'Odd' if number % 2 else 'even'}-{number:03}", "steps": [WAIT]})
        page = owner.get("/plans?id=odd&status=queued")
        rest = owner.get(next_page(page))
        assert listed(page) + listed(rest) == [f"Odd-{number:03}" for number in range(119, 0, -2)]
        assert (len(listed(page)), next_page(rest)) == (50, None)
        assert listed(owner.get("/plans?status=escalated")) == ["lost", "secret"]
        assert listed(owner.get(next_page(owner.get("/plans"))))[0] == "Odd-069"
        assert "No plan matches" in words(owner.get("/plans?id=none"))
        assert owner.get("/plans?after=x").status_code == owner.get("/plans?status=x").status_code == 422
