"""`planward serve` as a process: its streams, its log, and how it stops or fails to start."""

import json
import socket
from contextlib import ExitStack

from support.console import sign_in
from support.deployment import balance
from support.web import PRINCIPALS, TOKENS, Server, without


def changes_in(lines):
    for line in lines:
        if line.startswith("data: "):
            change = json.loads(line.removeprefix("data: "))
            assert next(lines) == f"id: {change['sequence']}"
            yield change


def test_streams_resume_hold_no_thread_and_let_the_server_stop(site):
    site.start(principals=PRINCIPALS)
    del site.env["BANK_TOKEN"]  # the server needs no tool's credentials
    server = Server(site)
    with server.as_("billing") as billing, ExitStack() as open_streams:

        def stream(plan_id, **headers):
            return billing.stream("GET", f"/v1/plans/{plan_id}/changes/stream", headers=headers)

        for plan_id in ("short", "long"):
            billing.post("/v1/plans", json={"plan_id": plan_id, "steps": [balance("b"), {"wait_for": "go"}]})
        with stream("short") as reply:
            assert reply.headers["Content-Type"].startswith("text/event-stream")
            seen = [next(changes_in(reply.iter_lines()))]

        idle = [open_streams.enter_context(stream("long")) for _ in range(50)]  # more than the server has threads
        with stream("short", **{"Last-Event-ID": "1"}) as reply:
            assert billing.post("/v1/plans/short/signals/go").status_code == 200
            seen += changes_in(reply.iter_lines())
        assert seen == billing.get("/v1/plans/short/changes").json()["items"]
        assert seen[-1]["receipt"] and seen[-1]["status"] == "success"
        with stream("short", **{"Last-Event-ID": str(len(seen))}) as reply:
            assert reply.status_code == 204

        billing.get(server.sign_in_link("rita"))
        with server.as_() as browser:
            sign_in(browser, "rita").get("/")
            browser.get("/nothing")
        server.process.terminate()
        assert all(reply.read() for reply in idle)  # a stream that was cut off would raise
        assert server.process.wait(60) == 0

    log = [json.loads(line) for line in server.process.output().splitlines() if line.startswith("{")]
    requests = {(line["method"], line["path"], line["status"], line["principal"]) for line in log}
    assert ("POST", "/v1/plans", 202, "billing") in requests
    assert {("POST", "/sign-in", 303, "rita"), ("GET", "/", 200, "rita"), ("GET", "/nothing", 404, "rita")} <= requests
    assert ("GET", "/sign-in", 403, None) in requests
    assert not any(token in server.process.output() for token in TOKENS.values())


def test_what_keeps_it_from_starting_is_said_plainly(site):
    bare = without("fastapi", site, "serve")
    with socket.create_server(("127.0.0.1", 0)) as other:
        taken = site.cli("serve", "--port", str(other.getsockname()[1]))
    assert (taken.returncode, taken.stdout) == (1, "")
    assert "The port is taken. Choose another with --port." in taken.stderr
    site.configure(principals={"billing": {"token": "${env.NO_SUCH_TOKEN}", "allow": "*"}})
    unset = site.cli("serve", "--port", "0")
    assert unset.returncode == 2
    assert "principals.billing.token: Its environment variable is not set." in unset.stderr
    assert bare.wait(60) == 1
    [advice] = bare.output().splitlines()
    assert advice.startswith("The web server is not installed.") and "[web]" in advice
