"""The inbox and the case page in Chromium."""

import pytest
from playwright.sync_api import expect

from support.bank import LOST_REPLY, Mishap
from support.browser import page as page
from support.console import enter
from support.deployment import send
from support.processes import until
from support.web import PRINCIPALS, Server, client_of

RULES = [{"name": "keyed", "tool": "bank.send_keyed", "then": "require_approval"}]
HOSTILE = "\"'></textarea></title><img src=/x onerror=alert(1)><script>alert(2)</script>{{7*7}}\u202e"
SHOWN = "<img src=/x onerror=alert(1)><script>alert(2)</script>{{7*7}}\\u202e"


@pytest.fixture
def server(site):
    site.start(principals=PRINCIPALS, rules=RULES)
    return Server(site)


def escalate(site, *steps, **fields):
    with client_of(site, "billing") as billing:
        return site.case(billing.submit({"steps": list(steps), **fields}))


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def refreshed(page):
    """Wait until a whole refresh has been made. The next one is asked for only after that."""
    for _ in range(2):
        page.wait_for_event("request", lambda request: "planward-refresh" in request.headers)


def test_a_doubtful_payment_by_keyboard_and_an_approval_with_no_javascript(site, bank, server, page):
    bank.plan("send", "refund", LOST_REPLY)
    escalate(site, send("refund"), send("bonus", "bank.send_keyed", cents=900), plan_id="order/7")
    enter(page, server, "rita")
    page.wait_for_load_state()
    press(page, "Tab")
    expect(page.get_by_role("link", name="Skip to the content")).to_be_focused()
    with page.expect_navigation():
        press(page, "Enter")
    with page.expect_navigation():
        press(page, "j", "Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("Did bank.send take effect?")
    press(page, "j", "Enter", "Tab", "Enter", "Tab")
    page.keyboard.type('{"id": 1}')
    press(page, "Tab")
    page.keyboard.type("just checked: in the ledger")  # its letters are shortcuts, outside a field
    press(page, "Enter")
    expect(page.locator("#notice")).to_contain_text("You chose “Mark as done” for bank.send in order/7.")

    until(lambda: [case for case in site.client.escalations() if case.reason == "approval"])
    plain = page.context.browser.new_page(java_script_enabled=False, viewport={"width": 360, "height": 700})
    enter(plain, server, "otto")
    assert plain.evaluate("document.documentElement.scrollWidth") == 360
    plain.get_by_role("link", name="bonus").click()
    plain.locator("summary", has_text="Make this call").click()
    plain.get_by_text("Amend the arguments", exact=True).click()
    assert plain.evaluate("document.documentElement.scrollWidth") == 360
    plain.get_by_role("textbox", name="cents").fill("half")
    plain.get_by_role("button", name="Approve").click()
    expect(plain.get_by_role("alert")).to_contain_text("args.cents")
    plain.get_by_role("textbox", name="cents").fill("450")
    plain.get_by_role("button", name="Approve").click()
    expect(plain.locator("del, ins")).to_have_text(["900", "450"])
    assert bank.refs() == ["refund"]
    plain.get_by_role("button", name="Approve with these changes").click()
    expect(plain.get_by_text("Nothing waits for a person")).to_be_visible()

    plan = site.ended("order/7")
    assert (plan.status, plan.steps["refund"].output) == ("success", {"id": 1})
    assert [(transfer["ref"], transfer["cents"]) for transfer in bank.transfers] == [("refund", 100), ("bonus", 450)]


def test_hostile_text_is_inert_in_every_field(site, bank, server, page):
    alarms = []
    page.on("dialog", lambda dialog: alarms.append(dialog.message) or dialog.dismiss())
    page.on("console", lambda message: "Content Security Policy" in message.text and alarms.append(message.text))

    def check(*places):
        page.wait_for_load_state()
        assert page.locator("img, script").count() == 2  # the layout's own
        assert "\u202e" not in page.locator("html").text_content()  # a note's field has it as it was typed
        for place in places:
            expect(page.locator(place).first).to_contain_text(SHOWN)

    bank.plan("send", HOSTILE, Mishap(applied=True, status=500, body=HOSTILE))
    bank.plan("send", "reply", Mishap(applied=True, status=200, body={HOSTILE: HOSTILE}))
    fields = {"plan_id": HOSTILE, "goal": HOSTILE, "correlation_id": HOSTILE}
    doubt = escalate(site, send(HOSTILE) | {"step_id": "pay"}, **fields)
    question = escalate(site, {"tool": "py.ask", "args": {"data": HOSTILE}})
    reply = escalate(site, send("reply"))
    site.redis.client.lpush("planward", HOSTILE)
    [letter] = until(lambda: site.client.escalations()[3:])
    site.client.hold_tools(HOSTILE, by=HOSTILE, note=HOSTILE)

    enter(page, server, "rita")
    check("#banners", f"#case-{question.escalation_id} p", f"#case-{doubt.escalation_id} .mono")
    refreshed(page)
    check("#banners")
    page.get_by_label("All 4 shown").check()
    page.get_by_label("Action for the ticked escalations").select_option("skip")
    page.get_by_role("button", name="Preview").click()
    check("form .entries")
    page.goto(server.url)
    page.get_by_label("Tool, or a pattern").fill(HOSTILE)
    page.get_by_role("button", name="Filter").click()
    expect(page.get_by_text("No open escalation matches")).to_be_visible()
    check()
    for case, place in ((reply, "#reply"), (letter, "#message"), (question, "#situation")):
        page.goto(f"{server.url}/cases/{case.escalation_id}")
        check(place)
    site.client.resolve(question.escalation_id, "answer", by=HOSTILE, answer=HOSTILE, note=HOSTILE)
    page.reload()
    check("#verdict strong", "#verdict .prose >> nth=0", "#verdict .prose >> nth=1")

    page.goto(f"{server.url}/cases/{doubt.escalation_id}")
    check("#arguments", "#plan p", "#plan a", "#plan dd >> nth=3")
    resend = page.locator("#choice-resend")
    resend.get_by_text("Resend", exact=True).click()
    resend.get_by_text("Amend the arguments", exact=True).click()
    arguments = resend.get_by_label("ref, as JSON")
    amended = arguments.input_value().replace("alert(2)", "alert(2)</script><script>alert(2)")
    arguments.fill(amended[:-1])
    resend.get_by_label("Note").fill(HOSTILE)
    resend.get_by_role("button").click()
    expect(page.get_by_role("alert")).to_contain_text("not JSON")
    check()
    arguments.fill(amended)
    resend.get_by_role("button").click()
    check("del")
    page.get_by_role("checkbox").check()
    button = page.get_by_role("button", name="Resend with these changes")
    assert not button.evaluate(
        "it => it.dispatchEvent(new MouseEvent('click', {detail: 2, bubbles: true, cancelable: true}))"
    )
    button.click()
    check()
    expect(page.locator("#notice")).to_contain_text(SHOWN[-40:])  # the end of the plan's id
    assert alarms == []


def test_a_refresh_waits_for_the_person(site, server, page):
    def approval(ref):
        return escalate(site, send(ref, "bank.send_keyed"), plan_id=ref)

    rows, pulse = page.locator(".cases tr"), page.locator("#pulse")
    oldest, case, *_ = (approval(f"plan-{number}") for number in range(14))
    enter(page, server, "rita")
    link = page.get_by_role("link", name="plan-12")
    link.focus()
    place = link.bounding_box()
    assert page.evaluate("scrollY") > 0
    site.client.resolve(oldest.escalation_id, "reject", by="otto")
    approval("newer"), approval("newest")
    expect(rows).to_have_count(15)
    expect(link).to_be_focused()
    assert abs(link.bounding_box()["y"] - place["y"]) < 2

    search = page.get_by_label("Tool, or a pattern")
    for number, (begin, end) in enumerate(
        [
            (rows.first.get_by_role("checkbox").check, rows.first.get_by_role("checkbox").uncheck),
            (lambda: search.fill("ban"), search.clear),
            (page.locator("h1").select_text, lambda: page.evaluate("getSelection().removeAllRanges()")),
        ]
    ):
        begin()
        approval(f"meanwhile-{number}")
        expect(page.locator("#sections .count")).to_have_text(str(16 + number))
        assert (pulse.inner_text(), rows.count()) == ("Paused", 15 + number)
        end()
        expect(rows).to_have_count(16 + number)

    page.goto(f"{server.url}/cases/{case.escalation_id}")
    page.locator("#choice-reject > summary").click()
    expect(pulse).to_have_text("Paused")
    note = page.locator("#choice-reject").get_by_label("Note")
    note.fill("half a thou")
    site.client.resolve(case.escalation_id, "approve", by="otto")
    site.workers[0].crash()
    expect(page.locator("#banners")).to_contain_text("otto chose “Approve”")
    expect(page.locator("#banners")).to_contain_text("No worker is listening")
    site.redis.client.delete(*site.redis.client.keys("planward:session:*"))
    expect(page.get_by_role("alert")).to_contain_text("Your session has ended")
    server.process.crash()
    expect(page.get_by_role("alert")).to_contain_text("The server cannot be reached")
    expect(note).to_have_value("half a thou")
    expect(note).to_be_focused()
