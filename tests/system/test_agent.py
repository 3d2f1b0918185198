"""Agent steps through real workers, with a model server that streams."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.bank import HANG
from support.console import console_of, words
from support.pages import blocks_of
from support.processes import until
from support.web import PRINCIPALS, TOKENS, client_of

BALANCE = json.dumps({"action": "bank.balance", "args": {"ref": "main"}})
SEND = json.dumps({"action": "bank.send_keyed", "args": {"ref": "a", "cents": 5}})
FINISH = '{"finish": true}'


class Model(BaseHTTPRequestHandler):
    """Streams each reply in two halves. Between them it sends empty chunks until `go_on` is set."""

    def do_POST(self):
        server = self.server
        server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        text = server.replies.pop(0)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        with suppress(OSError):
            self.chunk(text[:5])
            while not server.go_on.wait(0.02):
                self.chunk("")
            self.chunk(text[5:], "stop")

    def chunk(self, text, finish=None):
        choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish}
        self.wfile.write(f"data: {json.dumps({'object': 'chat.completion.chunk', 'choices': [choice]})}\n\n".encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def model():
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        server.requests, server.replies, server.go_on = [], [], threading.Event()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        server.config = {"default": {"driver": "openai", "base_url": url, "model": "m", "api_key": "unused"}}
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.go_on.set()
        server.shutdown()


def agent(action, path):
    return {
        "id": "a",
        "agent": {
            "goal": "Do it",
            "allowed_actions": [action],
            "output_rules": {"x": {"action": action, "path": path}},
        },
    }


@pytest.mark.slow
def test_the_manuals_plan_and_hooks(site, bank, model):
    [plan, _], [hooks, _] = (blocks_of("guides/agents.md", language) for language in ("yaml", "python"))
    site.start(models=model.config, modules=[site.write("hooks.py", hooks)])
    model.replies += [BALANCE, FINISH]
    model.go_on.set()
    shown = site.cli("run", "-", stdin=plan)
    assert shown.returncode == 0 and "2 iterations, 1 call," in shown.stderr
    assert (
        bank.transfers[0]["cents"] == 750
        and model.requests[0]["messages"][0]["content"] == "Amounts are in euro cents."
    )


@pytest.mark.slow
def test_a_models_words_are_marked_and_stay_text_and_a_session_forgets_what_is_erased(site, model):
    site.start(models=model.config, principals=PRINCIPALS)
    site.env["PLANWARD_TOKEN"] = TOKENS["billing"]
    answer = {"topic": "other", "reply": "<script>Hi</script>\x1b[2J"}
    model.replies += [json.dumps({"finish": True, "answer": answer})] * 4
    model.go_on.set()
    shown = site.cli("run", "-", stdin=blocks_of("guides/agents.md", "yaml")[1])
    assert "in a model's own words: answer" in shown.stderr and "not from a tool: reply." in shown.stdout
    agent = {"goal": "Go on", "answer": {"schema": {}}, "session": "customer-anna"}
    pay = {"tool": "bank.send", "args": {"ref": "${steps.a.output.answer.reply}", "cents": 1}}
    with client_of(site, "billing") as billing, console_of(site) as console:
        plan_id = billing.submit({"steps": [{"id": "a", "agent": agent}, pay | {"requires_approval": True}]})
        name, rita = site.case(plan_id).escalation_id, console("rita")
        case = site.cli("escalations", "show", name).stdout
        assert "not from a tool: ref." in case and "\x1b" not in case + shown.stdout + shown.stderr
        for path in ("/", f"/cases/{name}", f"/plans/{plan_id}/steps/a", "/plans/message-17"):
            page = rita.get(path)
            assert (
                "model's own words" in words(page, 200)
                and "<script>Hi" in words(page)
                and "<script>Hi" not in page.text
            )
        site.client.erase("message-17", by="ida")
        assert billing.wait(billing.submit({"steps": [{"agent": agent}]}), timeout=30).status == "success"
    assert ["What is left" in str(request) for request in model.requests] == [True, True, False]


@pytest.mark.slow
def test_a_crash_asks_the_model_nothing_twice_and_repeats_no_effect(site, bank, model):
    site.start(models=model.config, lease="1s")
    model.replies += [SEND, FINISH]
    model.go_on.set()
    bank.plan("send", "a", HANG)
    plan_id = site.submit(agent("bank.send_keyed", "id"))
    until(bank.refs)
    site.workers[0].crash()
    site.add_worker()
    assert (site.ended(plan_id).steps["a"].output, bank.refs(), len(model.requests)) == ({"x": 1}, ["a"], 2)


@pytest.mark.slow
def test_listeners_see_deltas_that_the_journal_does_not_and_a_hold_cuts_the_stream(site, model):
    client = site.start(workers=0, models=model.config)
    model.replies += ["Never stored", BALANCE, FINISH]
    plan_id = site.submit(agent("bank.balance", "balance"))
    live = client.listen(plan_id)
    site.add_worker()
    first = next(live)
    assert (first.step_id, first.kind, first.text) == ("a", "delta", "Never")
    client.hold(plan_id, by="ida")
    assert [event.outcome for event in until(lambda: client.events(plan_id))] == ["unsent"] and list(live) == []
    model.go_on.set()
    client.resume(plan_id, by="ida")
    step = site.ended(plan_id).steps["a"]
    assert (step.output, step.usage.iterations) == ({"x": 750}, 2)
    assert not [file for file in site.redis.folder.rglob("*.aof") if b"Never" in file.read_bytes()]


@pytest.mark.slow
def test_run_shows_a_tools_notes(site):
    shown = site.cli(
        "run", site.write("plan.json", {"steps": [{"tool": "py.context", "args": {"data": "Halfway\x1b"}}]})
    )
    assert "1: Halfway\\x1b" in shown.stderr
