"""The console as a browser with no JavaScript uses it: who may do what, its guards, and its forms."""

import html
import json
import re

from planward.contracts.segments import segment
from planward.web.console.decision_form import differences
from planward.web.console.rendering import visible
from support.bank import LOST_REPLY, LOST_REQUEST, Mishap, refusal
from support.console import CARD, console_of, csrf_of, post, values, words
from support.deployment import send
from support.processes import until
from support.web import PRINCIPALS, TOKENS, client_of


def escalated(site, name, step):
    with client_of(site, name) as client:
        return site.case(client.submit({"plan_id": step["step_id"], "steps": [step]})).escalation_id


def approval(site, ref, name="billing"):
    return escalated(site, name, send(ref, "bank.send_keyed"))


def in_bulk(client, **fields):
    return client.get(post(client, "/bulk", **fields).headers["location"])


def open_ids(site):
    return [case.escalation_id for case in site.client.escalations()]


def test_sessions_and_the_guards_on_forms(site):
    site.start(workers=0, principals=PRINCIPALS, tools={"bank.send": {"sensitive": ["card"]}})
    with console_of(site) as console:
        stranger = console()
        assert stranger.get("/").headers["location"] == "/sign-in"
        asked = stranger.get(stranger.get("/cases/a%2Fb?tool=x").headers["location"])
        assert values(asked, "next") == ["/cases/a%2Fb?tool=x"]
        assert stranger.get("/sign-in", params={"token": TOKENS["rita"]}).status_code == 403
        assert stranger.post("/sign-in", data={"token": TOKENS["rita"]}).status_code == 403
        wrong = stranger.post("/sign-in", data={"csrf": csrf_of(asked), "token": "not-the-token"})
        assert wrong.status_code == 403 and "not-the-token" not in wrong.text
        before = dict(stranger.cookies)
        form = {"csrf": csrf_of(asked), "token": f" {TOKENS['rita']} ", "next": "/?reason=approval"}
        entered = stranger.post("/sign-in", data=form)
        assert entered.headers["location"] == "/?reason=approval"
        assert re.search("HttpOnly.*SameSite=lax$", entered.headers["set-cookie"])
        assert console(cookies=before).get("/").status_code == 303

        rita, otto = stranger, console("otto")
        stored = repr([(key, site.redis.client.get(key)) for key in site.redis.client.keys("planward:session:*")])
        assert stored.count("session") == 2
        assert TOKENS["rita"] not in stored and rita.cookies["planward_session"] not in stored
        for elsewhere in ("//example.test", "https://example.test", "/\\example.test", "/\t/example.test", "x"):
            assert rita.get("/sign-in", params={"next": elsewhere}).headers["location"] == "/"

        for page in (rita.get("/"), rita.get("/nothing"), rita.get("/?reason=aproval"), asked, entered):
            policy = page.headers["content-security-policy"]
            assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
            others = [page.headers[name] for name in ("cache-control", "x-content-type-options", "referrer-policy")]
            assert others == ["no-store", "nosniff", "same-origin"]
        assert 'Did you mean "approval"?' in words(rita.get("/?reason=aproval"))
        assert "No worker is listening" in words(rita.get("/"))
        site.client.hold_tools("bank.*", by="otto", note="an incident")
        assert "otto turned it on just now : an incident" in words(rita.get("/"))
        seen_by_a_submitter = words(console("billing").get("/"))
        assert "stop switch" in seen_by_a_submitter and "an incident" not in seen_by_a_submitter
        site.client.hold_tools("payroll.*", by="otto")
        assert "payroll" in words(rita.get("/")) and "payroll" not in words(console("billing").get("/"))

        with client_of(site, "billing") as billing:  # no worker has said what is sensitive
            pay = {"id": "pay", "tool": "bank.send", "args": {"card": CARD}}
            billing.submit({"plan_id": "early", "goal": f"Charge {CARD}", "steps": [pay]})
        for path in ("/plans", "/plans/early", "/plans/early/steps/pay"):
            assert CARD not in words(rita.get(path), 200)

        own, foreign = csrf_of(rita.get("/")), csrf_of(otto.get("/"))
        for path in ("/sign-out", "/sign-in", "/bulk", "/cases/any"):
            for csrf, headers in [
                ("", {}),
                ("é", {}),
                (foreign, {}),
                (own, {"Origin": "http://example.test"}),
                (own, {"Origin": "null"}),
                (own, {"Sec-Fetch-Site": "same-site"}),
            ]:
                refused = rita.post(path, data={"csrf": csrf}, headers=headers)
                assert refused.status_code == 403 and "nothing was done" in refused.text
        assert "maximum size" in console().post("/sign-in", data={"token": "x" * 100_000}).text
        kept = dict(rita.cookies)
        assert rita.post("/sign-out", data={"csrf": own}, headers={"Origin": "http://testserver"}).status_code == 303
        assert console(cookies=kept).get("/").status_code == 303

        proxied = console().get("/sign-in", headers={"X-Forwarded-Proto": "https"})
        assert re.match("__Host-.*; Secure", proxied.headers["set-cookie"])
        audrey = console("audrey")

    site.configure(principals={name: principal for name, principal in PRINCIPALS.items() if name != "otto"})
    with console_of(site) as console:
        assert console(cookies=dict(audrey.cookies)).get("/").status_code == 200
        assert console(cookies=dict(otto.cookies)).get("/").status_code == 303

    site.configure()
    with console_of(site) as console:
        first = console()
        assert "out of date" in words(first.get("/sign-in?token=of-an-earlier-server"))
        assert first.get("/sign-in", params={"token": console.made_token}).headers["location"] == "/"
        assert "Nothing waits for a person" in words(first.get("/"))


def test_each_role_on_each_route(api, console):
    site = api.site
    # The statuses of reading billing's case, deciding it, and deciding it in bulk.
    expected = {
        "billing": (200, 403, 403),
        "shop": (404, 403, 403),
        "audrey": (200, 403, 403),
        "rita": (200, 303, 303),
        "otto": (200, 303, 303),
    }
    for name, statuses in expected.items():
        client, one, other = console(name), approval(site, f"{name}-1"), approval(site, f"{name}-2")
        decides = statuses[1] == 303
        inbox, page = client.get("/"), client.get(f"/cases/{one}")
        assert (one in inbox.text, one in values(inbox, "case")) == (statuses[0] == 200, decides)
        assert values(page, "action") == (["approve", "reject"] if decides else [])
        assert ("takes the role reviewer" in words(page)) == (statuses[:2] == (200, 403))
        decided = post(client, f"/cases/{one}", action="approve")
        of_many = post(client, "/bulk", action="approve", case=other, confirmed="yes")
        assert (page.status_code, decided.status_code, of_many.status_code) == statuses
        assert {one, other} & {*open_ids(site)} == (set() if decides else {one, other})

    sam, own = console("sam"), approval(site, "sams", "sam")
    page = sam.get(f"/cases/{own}")
    assert values(page, "action") == ["reject"] and "somebody else must approve it" in words(page)
    assert post(sam, f"/cases/{own}", action="approve").status_code == 403
    assert "“Approve” for 0 of 1" in words(in_bulk(sam, action="approve", case=own, confirmed="yes"))
    for path in (f"/cases/{own}", "/bulk", "/sign-out"):
        form = {"action": "reject", "case": own, "confirmed": "yes"}
        assert console().post(path, data=form).headers["location"].startswith("/sign-in")
    assert console().get(f"/cases/{own}").status_code == 303
    assert own in open_ids(site)


def test_deciding_one_case_and_many(api, console):
    site, bank = api.site, api.site.bank
    bank.plan("send", "lost", LOST_REQUEST)
    bank.plan("send", "made", LOST_REPLY)
    lost = escalated(site, "billing", send("lost") | {"args": {"ref": "lost", "cents": 100, "card": CARD}})
    asked = escalated(site, "billing", {"step_id": "ask", "tool": "py.ask", "args": {"data": "Which account?"}})
    made = escalated(site, "billing", send("made"))
    rita, path = console("rita"), f"/cases/{lost}?reason=in_doubt"
    for page in (rita.get("/"), rita.get(path)):
        assert '"card": "•••"' in words(page) and CARD not in page.text
    shown = {"ref": "lost", "cents": 100, "card": "•••"}
    for typed, complaint in [
        ('{"ref": ', "args: This is not JSON"),
        ("null", "Write an object"),
        ('{"ref": "\\ud800"}', "surrogate"),
        (json.dumps(shown | {"cents": "many"}), "args.cents"),
    ]:
        refused = post(rita, path, action="resend", args=typed, note="my note")
        assert refused.status_code == 422 and complaint in words(refused)
        assert typed in words(refused) and "my note" in values(refused, "note")
    assert "happen twice" in words(post(rita, path, action="resend", args=json.dumps(shown)))
    confirmation = post(rita, path, action="resend", args=json.dumps(shown | {"cents": 75}))
    assert "Argument Before After cents 100 75" in words(confirmation) and CARD not in confirmation.text
    [amended] = values(confirmation, "args")
    assert amended in words(post(rita, path, action="resend", args=amended, back="1"))
    assert lost in open_ids(site)

    done = post(rita, path, action="resend", args=amended, note="not in the ledger", confirmed="yes")
    assert done.headers["location"] == f"/cases/{made}?reason=in_doubt"
    assert site.ended("lost").status == "success"
    assert [(transfer["cents"], transfer["card"]) for transfer in bank.made("lost")] == [(75, CARD)]
    closed = rita.get(path)
    assert re.search("rita chose “Resend”, and changed cents When .* not in the ledger .* cents 100 75", words(closed))
    assert not values(closed, "action") and CARD not in closed.text
    again = post(rita, path, action="resend", args=amended, confirmed="yes")
    assert "You had chosen this already" in words(again, 409) and len(bank.made("lost")) == 1
    late = post(console("otto"), path, action="skip", note="too late")
    assert late.status_code == 409 and "rita chose" in words(late) and "too late" in words(late)
    assert "Your decision was not applied" in words(late)

    assert "Give the answer" in words(post(rita, f"/cases/{asked}", action="answer", answer=" "))
    post(rita, f"/cases/{asked}", action="answer", answer="The second")
    assert site.ended("ask").steps["ask"].output == {"data": "The second"}

    with client_of(site, "billing") as billing:
        for number in range(52):
            billing.submit({"steps": [send(f"bulk-{number}", "bank.send_keyed")]})
    until(lambda: len(open_ids(site)) == 53)
    first = rita.get("/?tool=bank.*&reason=approval")
    assert "52 of 53 open escalations" in words(first) and "bank.send_keyed 52 approval" in words(first)
    second = rita.get(html.unescape(re.search(r'href="([^"]+)" rel="next"', first.text)[1]))
    listed, rest = values(first, "shown"), values(second, "shown")
    assert (len(listed), listed + rest) == (50, open_ids(site)[1:])
    assert post(rita, "/bulk", action="resend", case=made, confirmed="yes").status_code == 409
    assert "Tick the escalations first" in words(rita.get(post(rita, "/bulk", action="approve").headers["location"]))
    assert "Tick the escalations first" not in words(rita.get("/"))
    mixed = in_bulk(rita, action="approve", case=[made, *rest], shown=listed)
    assert values(mixed, "case") == [" ".join(rest)] and "“Approve” is not one of its choices" in words(mixed)
    assert values(in_bulk(rita, action="approve", all="yes", shown=listed), "case") == [" ".join(listed)]
    site.client.resolve(listed[0], "reject", by="otto")
    outcome = in_bulk(rita, action="approve", case=listed, confirmed="yes")
    assert "for 49 of 50 escalations" in words(outcome) and "already resolved" in words(outcome)
    assert open_ids(site) == [made, *rest]

    site.redis.client.lpush("planward", "{not json")
    [letter] = until(lambda: open_ids(site)[3:])
    assert "{not json" in words(rita.get(f"/cases/{letter}"))
    assert post(rita, f"/cases/{letter}?reason=dead_letter", action="dismiss").headers["location"] == "/"
    assert "rita chose “Dismiss”" in words(rita.get(f"/cases/{letter}"))


def test_cases_with_a_history_an_undo_or_no_decision(api, console):
    site, bank = api.site, api.site.bank
    bank.plan("send", "twice", Mishap(status=500, body=f"No card {CARD}"), LOST_REQUEST)
    bank.plan("reverse", "twice", refusal(401))
    first = escalated(site, "billing", send("twice") | {"args": {"ref": "twice", "cents": 1, "card": CARD}})
    rita = console("rita")
    site.client.resolve(first, "resend", by="otto", args={"ref": "twice", "cents": 1, "card": "5555444433331111"})
    second = site.case("twice").escalation_id
    page = rita.get(f"/cases/{second}")
    assert "No card •••" in words(page) and "attempt 2" in words(page) and "otto chose “Resend”" in words(page)
    assert "Writes made none for certain May stand step twice" in words(page)
    assert not re.search(f"{CARD}|55554444", page.text + rita.get(f"/cases/{first}").text)

    post(rita, f"/cases/{second}", action="resend", confirmed="yes")
    site.ended("twice")
    site.client.rollback("twice", by="otto")
    undoing = words(rita.get(f"/cases/{site.case('twice').escalation_id}"))
    assert "Tried to undo it with bank.reverse" in undoing and "It is undone. The rollback goes on." in undoing

    with client_of(site, "billing") as billing:
        plan = {"steps": [send("stands")], "outputs": {"x": "${steps.stands.output.x}"}, "on_failure": "escalate"}
        whole = rita.get(f"/cases/{site.case(billing.submit(plan)).escalation_id}")
    assert re.search("The plan failed .* Writes made step stands", words(whole)) and values(whole, "action") == ["fail"]
    bank.plan("send", "refused", refusal(400))
    with client_of(site, "billing") as billing:
        paid = {"tool": "bank.send", "args": {"ref": "paid", "cents": 1, "card": CARD}}
        of_a_tool = site.case(billing.submit({"goal": f"Charge {CARD}", "steps": [paid, send("refused")]}))
    assert "Charge •••" in words(rita.get(f"/cases/{of_a_tool.escalation_id}"))  # the card is another step's
    group = re.search(r'href="([^"]*)">\s*<strong>No tool', rita.get("/").text)[1]
    [only] = values(rita.get(html.unescape(group)), "shown")
    assert (of_a_tool.reason, only) == ("failed", whole.url.path.removeprefix("/cases/"))

    withdrawn = approval(site, "dropped")
    site.client.cancel("dropped", by="otto")
    site.ended("dropped")
    assert re.search("Planward closed it .* The plan has stopped", words(rita.get(f"/cases/{withdrawn}")))
    site.client.erase("dropped", by="otto")
    assert rita.get(f"/cases/{withdrawn}").status_code == 404


def test_a_case_about_a_whole_step_speaks_of_no_call(api, console):
    case = escalated(api.site, "billing", {"step_id": "parcel", "wait_for": "parcel-arrived", "timeout": "1ms"})
    page = words(console("rita").get(f"/cases/{case}"), 200)
    assert "The step parcel could not finish" in page
    for shown in (page, api.site.cli("escalations", "show", case).stdout):
        assert "still stand" in shown and "a wait starts afresh" in shown
        assert not re.search("no effect|service|amend", shown)


def test_an_operator_turns_a_tenants_stop_switch_on_the_tools_page(api, console):
    otto = console("otto")
    assert "Stop calls" not in words(console("rita").get("/tools"))
    assert post(console("rita"), "/tools/hold", tenant="acme").status_code == 403
    assert "pattern is empty" in words(post(otto, "/tools/hold"), 422)
    post(otto, "/tools/hold", tenant="acme")
    assert "* for tenant acme Lift" in words(otto.get("/tools"))
    assert "acme" not in words(console("billing").get("/tools"))
    post(otto, "/tools/resume", pattern="*", tenant="acme")
    assert api.service.stop_switches() == {}


def test_no_value_in_an_address_or_a_form_is_a_server_error(api, console):
    otto, case = console("otto"), approval(api.site, "fuzzed")
    queries = {
        "/": "tool reason after draft",
        "/closed": "tool reason tenant after",
        "/bulk": "draft",
        "/plans": "status id after",
        "/plans/fuzzed": "status page",
        "/tools": "window find sort page",
        "/sign-in": "token next",
    }
    form = {"csrf": csrf_of(otto.get("/")), "action": "approve"}
    for odd in ("0", "-1", "9" * 30, "\0[z-a]%ff\r\n", '{"\\ud800": 1e999}'):
        replies = [
            otto.get(f"{start}/{segment(odd)}") for start in ("/cases", "/plans", "/plans/fuzzed/steps", "/static")
        ]
        replies += [otto.get(page, params={name: odd}) for page in queries for name in queries[page].split()]
        for path in (f"/cases/{case}", "/bulk", "/plans/fuzzed/cancel"):
            replies.append(otto.post(path, data=form | dict.fromkeys(("args", "case", "note", "premise"), odd)))
        assert max(reply.status_code for reply in replies) < 500
    assert open_ids(api.site) == [case]


def test_what_hides_text_is_spelled_out_and_still_means_the_same_in_json():
    text = "a\u202eb\u200b\x00\x7f\x85\u2028\u3164\U000e0041"
    assert visible(text) == r"a\u202eb\u200b\u0000\u007f\u0085\u2028\u3164\udb40\udc41"
    assert json.loads(visible(json.dumps(text, ensure_ascii=False))) == text
    assert visible("Zoë 支払い שלום\n\t€") == "Zoë 支払い שלום\n\t€"


def test_a_diff_names_each_changed_path():
    old = {"same": 1, "flag": 1, "gone": None, "lines": [{"n": 1}], "tags": []}
    new = {"tags": ["a"], "same": 1, "flag": True, "lines": [{"n": 2}], "new one": ""}
    assert list(differences(old, new)) == [
        ("flag", "1", "true"),
        ("gone", "null", None),
        ("lines[0].n", "1", "2"),
        ("tags", "[]", '["a"]'),
        ('["new one"]', None, '""'),
    ]
