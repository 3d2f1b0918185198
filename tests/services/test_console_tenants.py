"""Tenants on the console's pages, in Chromium."""

from playwright.sync_api import expect

from support.bank import refusal
from support.browser import page as page
from support.console import enter
from support.deployment import balance, send
from support.web import PRINCIPALS, Server, client_of

LONG = "a-very-long-name" * 12
TENANTS = ["acme", "globex", "initech", "umbrella", LONG]
LIMITS = {"per_tenant": {"rate_limit": "5/s", "concurrency": 2}, "breaker": {"failures": 1, "cooldown": "1h"}}


def test_an_operator_follows_one_tenant_on_a_desk_and_a_phone(site, bank, page, tmp_path):
    senders = {"billing": PRINCIPALS["billing"] | {"tenants": ["*"]}}
    site.start(principals=PRINCIPALS | senders, tools={"bank.send": LIMITS})
    server = Server(site)
    with client_of(site, "billing") as billing:
        for number, tenant in enumerate(TENANTS):
            bank.plan("send", f"pay{number}", refusal(401))
            plan = {"plan_id": f"order-{number}", "steps": [send(f"pay{number}")], "priority": "high"}
            case = site.case(billing.submit(plan | {"tenant": tenant}))
        site.case(billing.submit({"tenant": "acme", "steps": [balance("b", requires_approval=True)]}))
    enter(page, server, "otto")
    page.get_by_role("link", name="acme", exact=True).first.click()
    expect(page.get_by_text("2 of 6 open escalations")).to_be_visible()
    page.goto(f"{server.url}/tools")
    row = page.locator('[id="tool-bank.send@1"]')
    expect(row).to_contain_text("For each tenant: 5 calls in 1s, 2 at once")
    expect(row).to_contain_text("breaker open for 5 tenants")
    assert "closed, open for 5 tenants" in site.cli("slo").stdout
    row.get_by_role("link", name="more").click()
    page.get_by_role("link", name="umbrella").click()
    expect(page.locator(".plans tbody tr")).to_have_count(1)

    paths = ["/", f"/?tenant={LONG}", "/plans", "/plans/order-4", f"/cases/{case.escalation_id}", "/tools?find=send"]
    for width in (1440, 375):
        page.set_viewport_size({"width": width, "height": 700})
        for number, path in enumerate(paths):
            page.goto(server.url + path)
            page.screenshot(path=tmp_path / f"{width}-{number}.png", full_page=True)
            assert page.evaluate("document.documentElement.scrollWidth") <= width, path
