"""What a case and its decision say is true, in the console, the commands and the API alike."""

import json

import pytest
from starlette.testclient import TestClient

from planward.cli import triage
from planward.service import Service
from support.bank import LOST_REPLY, LOST_REQUEST, Bank, Mishap
from support.console import CARD, console_of, post, values, words
from support.deployment import Deployment, balance, send
from support.processes import until
from support.web import PRINCIPALS, bearer, client_of

pytestmark = pytest.mark.slow

OTHER_CARD = "5555555555554444"
LARGE = {"name": "large", "tool": "bank.send", "when": "${args.cents} > 500", "then": "require_approval"}
RULES = [
    LARGE | {"approvers": 2, "reviewers": ["rita", "otto"], "message": "Finance checks these."},
    LARGE | {"name": "cap", "when": "${args.cents} > 9999", "then": "deny", "message": "Ask the bank."},
]


class Desk:
    def __init__(self, site, console):
        self.site, self.http = site, TestClient(console.app)
        self.rita, self.otto, self.sam = map(console, ("rita", "otto", "sam"))

    def open(self, step):
        with client_of(self.site, "billing") as billing:
            return self.site.case(billing.submit({"plan_id": step["step_id"], "steps": [step]})).escalation_id

    def doubt(self, ref, mishap=LOST_REQUEST):
        self.site.bank.plan("send", ref, mishap)
        return self.open(send(ref, args={"ref": ref, "cents": 100, "card": CARD}))

    def get(self, case):
        return self.http.get(f"/v1/escalations/{case}", headers=bearer("rita")).json()

    def resolve(self, case, name, action, **fields):
        body = {"action": action, **fields}
        return self.http.post(f"/v1/escalations/{case}/resolve", json=body, headers=bearer(name))

    def command(self, *words):
        done = self.site.cli(*words)
        return " ".join((done.stdout + done.stderr).split())

    def views(self, case):
        page = words(self.rita.get(f"/cases/{case}"), 200)
        return page, self.command("escalations", "show", case), json.dumps(self.get(case), ensure_ascii=False)


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    site = Deployment(tmp_path_factory.mktemp("words"), Bank())
    try:
        tools = {"bank.send": {"sensitive": ["card"], "breaker": {"failures": 1000}}}
        site.start(principals=PRINCIPALS, rules=RULES, tools=tools)
        with console_of(site) as console:
            yield Desk(site, console)
    finally:
        site.close()
        site.bank.close()


def test_a_case_says_who_has_approved_and_a_second_reader_of_it_counts(desk):
    first = desk.open(send("two", cents=900))
    assert "A rule leaves this escalation to rita, otto" in words(desk.sam.get(f"/cases/{first}"))
    assert desk.resolve(first, "sam", "approve").status_code == 403
    said = desk.command("escalations", "resolve", first, "approve", "--by", "rita")
    assert "Approved so far by rita. The call needs 1 more approval." in said
    second = desk.site.case("two").escalation_id
    assert all("Approved so far by rita" in view and "Finance checks these." in view for view in desk.views(second))
    assert "approval (rita + 1)" in desk.command("escalations", "list", "--plan", "two")
    assert f"/cases/{second}" in desk.otto.get(f"/cases/{first}").text and not desk.site.bank.made("two")
    assert post(desk.otto, f"/cases/{first}", action="approve").status_code == 303
    assert desk.site.ended("two").status == "success"
    assert "You had chosen this already" in words(post(desk.otto, f"/cases/{first}", action="approve"), 409)


def test_an_approval_in_bulk_that_turns_out_to_be_the_last_is_not_said_to_wait(desk, capsys):
    desk.open(send("last", cents=900))
    read = desk.site.case("last")
    desk.resolve(read.escalation_id, "rita", "approve")  # while otto is asked to confirm
    with Service(desk.site.redis.url) as service:
        triage.resolve_all(service, [read], "approve", False, True, by="otto", args=None, output=None)
    assert desk.site.ended("last").status == "success" and "Waiting" not in capsys.readouterr().err


def test_the_console_says_how_many_calls_still_wait_after_an_approval_in_bulk(desk):
    first, second = (desk.open(send(ref, cents=900)) for ref in ("bulk-a", "bulk-b"))
    post(desk.rita, "/bulk", action="approve", case=first, confirmed="yes")
    assert "Waiting for another approver: 1 call." in words(desk.rita.get("/"))
    partly = post(desk.rita, "/bulk", action="approve", case=f"{second} unknown", confirmed="yes")
    assert "for 1 of 2 escalations Waiting for another approver: 1 call." in words(
        desk.rita.get(partly.next_request.url)
    )


def test_a_denied_amendment_is_refused_at_once_with_the_rules_message(desk):
    case, args = desk.open(send("much", cents=900)), {"ref": "much", "cents": 10000}
    assert "Ask the bank." in desk.resolve(case, "rita", "approve", args=args).json()["detail"]
    assert "Ask the bank." in words(post(desk.rita, f"/cases/{case}", action="approve", args=json.dumps(args)), 422)
    assert "Ask the bank." in desk.command("escalations", "resolve", case, "approve", "--args", json.dumps(args))
    assert desk.get(case)["open"]


def test_a_changed_card_is_named_and_not_shown_nor_approved_in_bulk(desk):
    args = {"ref": "card", "cents": 900, "card": CARD}
    case, typed = desk.open(send("card", args=args)), json.dumps(args | {"card": OTHER_CARD})
    confirmation = words(post(desk.rita, f"/cases/{case}", action="approve", args=typed), 200)
    assert "card ••• ••• (changed)" in confirmation
    post(desk.rita, f"/cases/{case}", action="approve", args=typed, confirmed="yes")
    page, shown, body = desk.views(case)
    assert "chose “Approve”, and changed card" in page and "chose approve, and changed card" in shown
    assert json.loads(body)["decision"]["changed"] == desk.site.client.decisions("card")[0].changed == ["card"]
    following = desk.site.case("card").escalation_id
    assert all("rita changed card." in view for view in desk.views(following))
    history, plan = desk.command("history", "card"), words(desk.rita.get("/plans/card"))
    assert "(card changed)" in history and "(card changed)" in plan
    assert not [view for view in (confirmation, page, shown, body, history, plan) if OTHER_CARD in view]

    in_bulk = desk.command("escalations", "resolve", "approve", "--plan", "card", "--yes", "--by", "otto")
    assert "rita has amended its arguments" in in_bulk
    preview = post(desk.otto, "/bulk", action="approve", case=following).headers["location"]
    assert "rita has amended its arguments" in words(desk.otto.get(preview))
    assert desk.get(following)["open"]


def test_a_single_calls_repeat_shares_its_count_and_hears_the_rules_message(desk):
    with client_of(desk.site, "billing") as billing:
        first = billing.call("bank.send", {"ref": "single", "cents": 900})
        assert first.state == "pending" and "Finance checks these." in first.message
        desk.resolve(first.escalation_id, "rita", "approve")
        repeat = billing.call("bank.send", {"ref": "single", "cents": 900.0})
    assert (repeat.state, repeat.plan_id) == ("pending", first.plan_id)
    assert desk.resolve(repeat.escalation_id, "rita", "approve").status_code == 403


def test_a_closed_case_has_its_output_and_another_one_is_no_repeat(desk):
    case = desk.doubt("made", LOST_REPLY)

    def mark(output):
        return post(desk.rita, f"/cases/{case}", action="done", output=json.dumps(output))

    assert mark({"id": "tr_77", "card": CARD}).status_code == 303
    assert all("tr_77" in view and CARD not in view for view in desk.views(case))
    assert "You had chosen this already" in words(mark({"id": "tr_77", "card": CARD}), 409)
    for other in ({"id": "tr_78", "card": CARD}, {"id": "tr_77", "card": OTHER_CARD}):
        assert "Your decision was not applied" in words(mark(other), 409)


def test_a_note_keeps_its_joiners_through_a_confirmation(desk):
    case, readable = desk.doubt("note"), "نمی\u200cخواهم 👩\u200d💻"  # noqa: RUF001
    note = f"{readable} a\u200cb\u200f"
    [carried] = values(post(desk.rita, f"/cases/{case}", action="resend", note=note), "note")
    post(desk.rita, f"/cases/{case}", action="resend", note=carried, confirmed="yes")
    assert desk.site.client.decisions("note")[0].note == note
    assert f"{readable} a\\u200cb\\u200f" in words(desk.rita.get(f"/cases/{case}"))


def test_a_cancelled_plans_case_says_so_and_promises_no_call(desk):
    case = desk.doubt("stopped")
    desk.site.client.cancel("stopped", by="otto")
    for view in (*desk.views(case), words(post(desk.rita, f"/cases/{case}", action="resend"))):
        assert "otto has cancelled the plan." in view and "The call is not made again." in view
        assert "twice" not in view and "The plan goes on" not in view
    desk.resolve(case, "rita", "resend")
    assert desk.site.ended("stopped").status == "cancelled" and not desk.site.bank.made("stopped")
    assert all("rita chose “It did not happen”" in words(desk.rita.get(at)) for at in (f"/cases/{case}", "/closed"))


def test_a_reads_case_warns_of_no_write(desk):
    desk.site.bank.plan("balance", "odd", *[Mishap(status=200, body={"n": "x" * 2_000_000})] * 3)
    case = desk.open(balance("odd"))
    assert desk.get(case)["reason"] == "invalid_output"
    for view in desk.views(case):
        assert "only reads" in view and "Read again" in view
        assert not [words for words in ("may stand", "write stands", "twice") if words in view]


def test_a_check_is_offered_only_with_something_to_check_with_and_is_always_taken(desk):
    site, case = desk.site, desk.doubt("check", LOST_REPLY)
    assert not [view for view in desk.views(case) if "recheck" in view or "Check again" in view]
    site.client.resolve(case, "recheck", by="rita")
    case = site.case("check").escalation_id
    lookup = {"tool": "bank.list", "args": {"ref": "${args.ref}"}, "match": "${found}", "settle": "10ms"}
    policy = {"sensitive": ["card"], "lookup": lookup, "undo": {"tool": "bank.reverse", "args": {"id": "${output.id}"}}}
    assert "Undo cannot be undone" in words(desk.rita.get(f"/cases/{case}"))
    site.workers.pop().crash()
    site.configure(principals=PRINCIPALS, rules=RULES, tools={"bank.send": policy})
    site.add_worker()
    until(lambda: "recheck" in desk.get(case)["actions"])
    assert "Undo bank.reverse" in words(desk.rita.get(f"/cases/{case}"))  # a rollback would use the new undo
    assert "Resolved 1 escalation" in desk.command("escalations", "resolve", "recheck", "--plan", "check", "--yes")
    assert site.ended("check").status == "success" and len(site.bank.made("check")) == 1
