"""Marking as done, closed cases, bulk and ended sessions, as a browser with no JavaScript has them."""

import html
import re

from planward.store.redis import clients
from planward.web.console import bulk
from support.bank import LOST_REPLY
from support.console import CARD, csrf_of, post, values, words
from support.deployment import balance, send
from support.forms import form_in, submit
from support.processes import until
from support.web import TOKENS


def approval(api, ref):
    return api.site.case(api.submit("billing", send(ref, "bank.send_keyed"), plan_id=ref)).escalation_id


def doubt(api, ref, *later, **fields):
    api.site.bank.plan("send", ref, LOST_REPLY)
    step = {"step_id": "pay", "tool": "bank.send", "args": {"ref": ref, "cents": 5, "card": CARD}}
    return api.site.case(api.submit("billing", step, *later, plan_id=ref, **fields)).escalation_id


def test_marking_as_done_names_and_checks_what_is_needed(api, console):
    later = balance("look") | {"args": {"ref": "${steps.pay.output.account}"}}
    case, rita = doubt(api, "needy", later, outputs={"fee": "${steps.pay.output.fee.cents}"}), console("rita")
    page = rita.get(f"/cases/{case}")
    for said in (
        "account is needed by step look",
        "fee.cents is needed by the plan's outputs",
        "id is needed by the undo",
    ):
        assert said in words(page)
    needs = api.ask("rita", f"GET /v1/escalations/{case}").json()["output_needs"]
    assert needs[-1] == {"path": "output.id", "needed_by": ["the undo"], "required": False}
    refused = api.ask("rita", f"POST /v1/escalations/{case}/resolve", {"action": "done", "output": {"id": 1}})
    assert refused.json()["code"] == "invalid_action" and "output.account is missing" in refused.text
    assert "output.fee.cents, for the plan's outputs" in api.site.cli("escalations", "show", case).stdout
    assert "Open the escalation to give it" in words(
        rita.get(post(rita, "/bulk", action="done", case=case).headers["location"])
    )

    typed = {"output.account:text": "acc", "output.fee.cents:text": "30", "output.fee.cents:as": "number"}
    page = submit(rita, page, "done", typed, note="on the statement")
    assert "output.id is missing. It is needed by the undo." in words(page, 422)
    assert submit(rita, page, "done", anyway="yes").status_code == 200
    assert "You had chosen this already" in words(submit(rita, page, "done", anyway="yes"))
    plan = api.site.ended("needy")
    assert (plan.steps["pay"].output, plan.output) == ({"account": "acc", "fee": {"cents": 30}}, {"fee": 30})

    warned = api.site.cli("escalations", "resolve", doubt(api, "bare"), "done")
    assert warned.returncode == 0 and "output.id is missing. It is needed by the undo." in warned.stderr


def test_closed_cases_are_listed_newest_first_until_their_plans_go(api, console, monkeypatch):
    monkeypatch.setattr("planward.web.console.inbox.PAGE", 2)
    cases = [approval(api, f"shut-{number}") for number in range(3)]
    api.service.resolve(cases[1], "approve", by="ida", args={"ref": "shut-1", "cents": 7})
    api.site.ended("shut-1")
    api.service.resolve(cases[2], "reject", by="otto")
    api.site.ended("shut-2")
    api.site.client.cancel("shut-0", by="otto")
    api.site.ended("shut-0")
    rita = console("rita")
    first = rita.get("/closed?tool=bank.*&reason=approval")
    assert re.search(
        "escalations, newest first .* shut-0 .* Planward closed it .* shut-2 .* otto chose “Reject”", words(first)
    )
    second = rita.get(html.unescape(re.search(r'href="([^"]+)" rel="next"', first.text)[1]))
    assert "ida chose “Approve” , and amended" in words(second) and "shut-2" not in second.text
    assert "No closed escalation matches" in words(rita.get("/closed?tenant=nobody"))
    assert "shut-0" not in words(console("shop").get("/closed"), 200)
    assert rita.get("/closed?after=x").status_code == 422
    for number in range(3):
        api.site.client.erase(f"shut-{number}", by="otto")
    assert not re.search("|".join(cases), repr(api.site.redis.client.zrange("planward:closed-by-group", 0, -1)))


def test_a_dismissed_dead_letter_leaves_the_list_when_its_time_is_up(site):
    site.start(retention="1s")
    site.redis.client.lpush("planward", "{not json")
    site.client.resolve(site.case().escalation_id, "dismiss", by="ida")
    assert site.redis.client.zcard("planward:closed-by-group") == 1
    until(lambda: not site.redis.client.keys("planward:closed*"))


def test_bulk_takes_all_that_matched_at_the_preview_and_goes_on_where_time_ran_out(api, console, monkeypatch):
    monkeypatch.setattr("planward.web.console.inbox.PAGE", 2)
    cases, other = [approval(api, f"many-{n}") for n in range(3)], doubt(api, "not-many")
    rita = console("rita")
    inbox = rita.get("/?reason=approval")
    assert "All 3 matching" in words(inbox)
    preview = submit(rita, inbox, None, {"action": "reject", "matching": "yes"})
    late = approval(api, "many-late")
    preview = rita.get(str(preview.url))  # as Back or a reload would
    assert values(preview, "case") == [" ".join(cases)]
    assert "has expired" in words(console("rita").get(str(preview.url), follow_redirects=True))  # in another browser
    monkeypatch.setattr(bulk, "SECONDS", 0)
    partly = submit(rita, preview, confirmed="yes", note="a duplicate run")
    assert "You chose “Reject” for 1 of 3 escalations" in words(partly) and values(partly, "note") == [
        "a duplicate run"
    ]
    monkeypatch.undo()
    assert "for 2 escalations" in words(submit(rita, partly, confirmed="yes"))
    assert [case.escalation_id for case in api.service.escalations()] == [other, late]


def test_a_bulk_preview_shows_the_defaults_that_would_be_approved(api, console):
    case = api.site.case(api.submit("billing", {"tool": "py.echo", "requires_approval": True})).escalation_id
    rita = console("rita")
    preview = submit(rita, rita.get("/"), None, {"action": "approve", "case": case})
    assert "py.echo {} The tool reads data as null" in words(preview)


def test_what_was_typed_outlives_an_ended_session_and_is_not_sent(api, console, monkeypatch):
    case, note = approval(api, "slow"), "می\u200cشود <b>"

    def after_signing_in(page, action, changes):
        rita.cookies.clear()
        door = submit(rita, page, action, changes, note=note, confirmed="yes")
        assert re.search('banner warn"[^>]*>Your session had ended', door.text)
        return submit(rita, door, token=TOKENS["rita"])

    rita = console("rita")
    stale = rita.get(f"/cases/{case}?tool=bank.*")
    back = after_signing_in(stale, "approve", {"args.cents:text": "75"})
    path, fields = form_in(back.text, "approve")
    assert (fields["note"], fields["args.cents:text"], path) == (note, "75", f"/cases/{case}?tool=bank.%2A")
    assert "nothing was done" in words(back) and "confirmed" not in fields

    out_of_date = submit(rita, stale, "reject", note=note)  # from a tab that was open all along
    again = rita.get(html.unescape(re.search(r'primary" href="([^"]+)"', out_of_date.text)[1]))
    assert out_of_date.status_code == 403 and form_in(again.text, "reject")[1]["note"] == note

    preview = rita.get(post(rita, "/bulk", action="reject", case=case).headers["location"])
    assert form_in(after_signing_in(preview, "reject", {}).text)[1].items() >= {"note": note, "case": case}.items()
    assert api.service.is_open(case)

    otto = console()
    door = otto.post("/tools/hold", data={"pattern": "*", "note": "an incident"}, follow_redirects=True)
    assert "Your note was: an incident" in words(submit(otto, door, token=TOKENS["otto"]))
    assert api.service.stop_switches() == {}

    monkeypatch.setattr(clients, "_STRANGERS_DRAFTS", 0)
    assert "Go back to copy from it. mine" in words(console().post(f"/cases/{case}", data={"note": "mine"}), 403)
    foreign = console().post(f"/cases/{case}", data={"csrf": csrf_of(back)}, headers={"Sec-Fetch-Site": "cross-site"})
    assert foreign.headers["location"] == "/sign-in"
