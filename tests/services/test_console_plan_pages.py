"""The pages of plans and tools in Chromium."""

from playwright.sync_api import expect

from planward.web.console.rendering import plan_url
from support.bank import Mishap
from support.browser import page as page
from support.console import enter
from support.deployment import BANK, send
from support.processes import until
from support.web import PRINCIPALS, Server, client_of

UNDOABLE = {"undo": {"tool": "bank.reverse", "args": {"id": "${output.id}"}}}
HOSTILE = "\"'></title></svg></pre><img src=/x onerror=alert(1)><script>alert(2)</script>{{7*7}}\u202e"
SHOWN = "<img src=/x onerror=alert(1)>"


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_hold_by_keyboard_then_resume_and_roll_back_on_a_phone_with_no_javascript(site, bank, page):
    client = site.start(principals=PRINCIPALS, tools={"bank.send": UNDOABLE})
    server = Server(site, "--flower-url", "http://127.0.0.1:5555")
    steps = [send("refund"), send("voucher", "bank.send_keyed"), {"id": "parcel", "wait_for": "arrived"}, send("fee")]
    client_of(site, "billing").submit({"plan_id": "order/7", "steps": steps})
    enter(page, server, "otto", "/plans")
    page.wait_for_load_state()
    with page.expect_navigation():
        page.keyboard.press("j")
        page.keyboard.press("Enter")
    expect(page.locator(".node .state")).to_have_text(["success", "success", "waiting", "pending"])
    assert "/tasks?name=" in page.get_by_role("link", name="Its tasks in Flower").get_attribute("href")
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.locator("#step-refund pre").last).to_be_visible()
    expect(page.locator("#step-refund pre").last).to_contain_text('"state": "booked"')
    page.get_by_role("link", name="Hold…").press("Enter")
    expect(page.get_by_text("No further call starts")).to_be_visible()
    page.get_by_label("Note").fill("Checking the books")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("order/7 held")
    client.signal("order/7", "arrived")

    phone = page.context.browser.new_page(java_script_enabled=False, viewport={"width": 360, "height": 700})
    enter(phone, server, "otto", plan_url("order/7"))
    phone.get_by_role("link", name="Resume…").click()
    assert bank.refs() == ["refund", "voucher"]
    phone.get_by_role("button", name="Resume the plan").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("order/7 success")  # by its own refresh
    phone.reload()
    assert fits(phone)
    phone.get_by_role("link", name="Roll back…").click()
    expect(phone.locator(".writes li")).to_have_text(
        [
            "fee bank.send will be undone with bank.reverse",
            "refund bank.send will be undone with bank.reverse",
            "voucher bank.send_keyed stays: its tool has no undo",
        ]
    )
    assert fits(phone) and bank.refs() == ["refund", "voucher", "fee"]
    phone.get_by_label("Note").fill("Wrong customer")
    phone.get_by_role("button", name="Roll back the plan").click()
    expect(page.locator(".node .state")).to_have_text(["rolled back", "success", "success", "rolled back"])
    expect(page.locator(".receipt dd")).to_have_text(["voucher", "fee, refund"])
    expect(page.locator(".decisions blockquote")).to_have_text(["Checking the books", "Wrong customer"])
    assert page.locator("#step-fee .track .bar-undo").bounding_box()["width"] > 1
    assert bank.refs() == ["voucher"]
    for path in ("/plans", "/tools", "/plans/order%2F7/steps/fee"):
        assert phone.goto(server.url + path).ok and fits(phone)


def test_hostile_text_is_inert_in_every_field(site, bank, page):
    odd = {"request": "GET /accounts/{ref}", "description": HOSTILE}
    http = {"bank": BANK | {"tools": BANK["tools"] | {"odd": odd}}}
    client = site.start(principals=PRINCIPALS, http=http, tools={"bank.send": UNDOABLE})
    server, billing, here, alarms = Server(site), client_of(site, "billing"), plan_url(HOSTILE), []
    page.on("dialog", lambda dialog: alarms.append(dialog.message) or dialog.dismiss())
    page.on("console", lambda message: "Content Security Policy" in message.text and alarms.append(message.text))

    def check(path, *places):
        page.goto(server.url + path)
        assert page.locator("img, script").count() == 2  # the layout's own
        assert "\u202e" not in page.content() and fits(page)
        for place in places:
            expect(page.locator(place).first).to_contain_text(SHOWN)

    bank.plan("send", "doubt", Mishap(applied=True, status=500, body=HOSTILE))
    steps = [
        send(HOSTILE) | {"step_id": "pay"},
        {"id": "each", "tool": "py.echo", "for_each": [{HOSTILE: HOSTILE}], "args": {"data": "${item}"}},
        {"id": "maybe", "tool": "py.echo", "when": f"'{SHOWN}' == ''"},
        {"id": "ask", "tool": "py.ask", "args": {"data": HOSTILE}},
        {"id": "wait", "wait_for": HOSTILE},
        send("doubt"),
    ]
    fields = {"goal": HOSTILE, "correlation_id": HOSTILE, "metadata": {HOSTILE: HOSTILE}}
    billing.submit({"plan_id": HOSTILE, "steps": steps, "outputs": {"all": "${steps.ask.output}"}, **fields})
    question = site.case(HOSTILE)
    page.set_viewport_size({"width": 360, "height": 700})
    enter(page, server, "otto")
    check(here, "h1", ".lead .prose", ".about code", ".cases li", "#step-pay pre >> nth=0", "#step-pay pre >> nth=1")
    check(
        here, "[id='step-each[0]'] pre", "#step-maybe .prose", "#step-wait .name", ".node-wait title", ".data >> nth=-1"
    )
    client.resolve(question.escalation_id, "answer", by=HOSTILE, answer=HOSTILE, note=HOSTILE)
    until(lambda: client.status(HOSTILE).steps["wait"].status == "waiting")
    check(here, "#step-wait .why", "#step-wait .spans", "#step-wait .wait-timer title")
    client.signal(HOSTILE, HOSTILE, HOSTILE)
    doubt = site.case(HOSTILE)
    client.hold(HOSTILE, by=HOSTILE, note=HOSTILE)
    check(here, "main > .banner strong", "#step-doubt .why", "#step-doubt .spans", "#step-wait pre")
    check(here, ".decisions strong", ".decisions blockquote", ".decisions li >> nth=1")
    check(f"{here}/steps/doubt", "main > .banner", ".history")
    check(f"{here}/steps/ask", ".history", "pre >> nth=-1")
    check(f"{here}/resume", ".consequences", ".lead strong")
    check(f"{here}/rollback", ".lead strong")
    check("/plans", ".plans a", ".plans .gist")
    page.get_by_label("Search").fill(HOSTILE)
    page.get_by_role("button", name="Find").click()
    expect(page.get_by_label("Search")).to_have_value(HOSTILE.replace("\u202e", "\\u202e"))
    check(f"/tools?find={plan_url(HOSTILE).removeprefix('/plans/')}")
    check("/tools?find=odd", ".tools .gist")
    client.resolve(doubt.escalation_id, "done", by="ida", output={"id": 2})
    assert site.ended(HOSTILE).status == "success"
    check(here, "[aria-label='The plan\\'s data'] pre")
    client.erase(HOSTILE, by=HOSTILE)
    check(here, ".empty strong", ".empty p >> nth=1")
    site.ended(billing.submit({"plan_id": "refused", "steps": [{"tool": SHOWN}]}))
    check("/plans/refused", "main > .banner", ".node title", "#step-1 .name")
    assert alarms == []


def test_a_phone_cuts_off_no_id_or_amount_and_a_holds_notice_ends_with_the_hold(site, bank, page):
    client = site.start(principals=PRINCIPALS)
    name = "pay_the_december_invoice_of_the_northern_warehouse_1042"
    bank.plan("send", name, Mishap(status=402, body={"error": "The account cannot cover a payment of 9,000,000 cents"}))
    steps = [send(name, on_failure="continue"), {"id": "parcel", "wait_for": "arrived"}]
    client_of(site, "billing").submit({"plan_id": "p", "steps": steps})
    until(lambda: client.status("p").steps["parcel"].status == "waiting")
    page.set_viewport_size({"width": 360, "height": 700})
    enter(page, Server(site), "otto", "/plans/p/hold")
    page.get_by_role("button", name="Hold the plan").click()
    expect(page.locator("#notice")).to_have_text("You put the plan on hold.")
    expect(page.locator(".why").first).to_contain_text("9,000,000 cents")
    cut = "all => all.filter(one => one.scrollWidth > one.clientWidth).map(one => one.textContent)"
    assert (page.locator(".why, .name > span").evaluate_all(cut), fits(page)) == ([], True)

    client.resume("p", by="ida")
    expect(page.get_by_role("heading", level=1)).to_have_text("p running")
    expect(page.locator("#notice")).to_have_count(0)
