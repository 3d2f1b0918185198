"""Forms from schemas, two approvers and Back, in Chromium."""

import pytest
from playwright.sync_api import expect

from support import invoice_tools
from support.browser import page as page
from support.console import enter
from support.deployment import send
from support.invoice_tools import ARGS
from support.web import PRINCIPALS, Server, client_of

LONG = "refund-for-a-customer-in-the-eastern-region-of-the-fourth-quarter-batch-2031-order-"
RULES = [
    {"name": "cap", "tool": "shop.invoice", "when": "${args.total} > 9500000", "then": "deny", "message": "Too much."},
    {"name": "pair", "tool": "shop.invoice", "then": "require_approval", "approvers": 2, "message": "Check the order."},
    {"name": "keyed", "tool": "bank.send_keyed", "then": "require_approval"},
]


@pytest.fixture
def server(site):
    site.start(principals=PRINCIPALS, rules=RULES, modules=[invoice_tools.__file__])
    return Server(site)


def escalate(site, plan_id, step):
    with client_of(site, "billing") as billing:
        return site.case(billing.submit({"plan_id": plan_id, "steps": [step]}))


def test_two_people_approve_a_messy_call_on_a_phone_with_no_javascript(site, server, page):
    phone = page.context.browser.new_page(java_script_enabled=False, viewport={"width": 360, "height": 700})
    case = escalate(site, LONG + "1042", {"step_id": "bill", "tool": "shop.invoice", "args": ARGS})
    enter(phone, server, "rita")
    for said in ("order-1042", "Check the order.", "It needs 2 approvals", 'total: "9000000.50"'):
        assert phone.get_by_text(said).evaluate("it => it.scrollWidth <= it.clientWidth")
    phone.get_by_role("link", name="bill").click()
    phone.locator("#choice-approve > summary").click()
    phone.get_by_role("button", name="Approve").click()
    expect(phone.locator("#notice")).to_contain_text("needs 1 more approval")  # untouched, so with no diff
    expect(phone.locator(".approvals")).to_have_text("Approved by rita. It needs 1 more approval.")
    phone.get_by_role("link", name="bill").click()
    expect(phone.locator(".barred")).to_contain_text("rita counts as an approver")

    enter(phone, server, "otto", f"/cases/{site.case(case.plan_id).escalation_id}")
    form = phone.locator("#choice-approve")
    form.locator("> summary").click()
    form.get_by_text("Amend the arguments", exact=True).click()
    total = form.get_by_role("textbox", name="total")
    total.fill("9600000")
    form.get_by_role("button", name="Add to lines").click()
    line = form.get_by_role("group", name="3.")
    line.get_by_role("textbox", name="sku").fill("b")
    line.get_by_role("textbox", name="price").fill("2.50")
    total.press("Enter")
    expect(phone.get_by_role("alert")).to_contain_text("Too much.")
    expect(total).to_have_value("9600000")
    assert phone.evaluate("document.documentElement.scrollWidth") == 360
    total.fill("450.00")
    total.press("Enter")
    phone.get_by_role("button", name="Back").click()
    total.press("Enter")
    assert "424242" not in phone.content()
    phone.get_by_role("button", name="Approve with these changes").click()
    site.client.resolve(site.case(case.plan_id).escalation_id, "approve", by="sam")
    wanted = ARGS | {"total": "450.00", "lines": [*ARGS["lines"], {"sku": "b", "price": "2.50"}]}
    assert site.ended(case.plan_id).steps["bill"].output == {"received": wanted}


def test_back_from_a_preview_moves_no_tick_and_gives_no_error(site, server, page):
    first, second, _ = (escalate(site, f"{LONG}{n}", send(f"pay-{n}", "bank.send_keyed")) for n in range(3))
    enter(page, server, "rita")
    ticked = page.locator("[name=case]:checked")

    def preview():
        page.locator(f"[name=case][value='{second.escalation_id}']").check()
        page.get_by_label("Action for the ticked escalations").select_option("approve")
        page.get_by_role("button", name="Preview").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Approve: 1 escalation")

    preview()
    site.client.resolve(first.escalation_id, "reject", by="otto")
    page.get_by_role("link", name="pay-1").click()
    page.go_back()
    expect(page.get_by_role("heading", level=1)).to_have_text("Approve: 1 escalation")
    page.go_back()
    expect(page.locator(".cases tr")).to_have_count(2)
    assert {box.input_value() for box in ticked.all()} <= {second.escalation_id}
    preview()
    page.get_by_role("link", name="Cancel").click()
    expect(ticked).to_have_value(second.escalation_id)
