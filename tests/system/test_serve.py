"""`planward serve` as a process."""

import json
import re
from contextlib import ExitStack

from support.deployment import balance, send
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
        server.process.terminate()
        assert all(reply.read() for reply in idle)  # a stream that was cut off would raise
        assert server.process.wait(60) == 0

    log = [json.loads(line) for line in server.process.output().splitlines() if line.startswith("{")]
    requests = {(line["method"], line["path"], line["status"], line["principal"]) for line in log}
    assert ("POST", "/v1/plans", 202, "billing") in requests
    assert "/sign-in" in {line["path"] for line in log}
    assert not any(token in server.process.output() for token in TOKENS.values())


def test_it_makes_a_token_binds_loopback_and_outlives_redis(site):
    site.start(workers=0)
    server = Server(site)
    [token] = re.findall(r"/sign-in\?token=(\S+)", server.process.output())
    with server.as_() as http:
        assert http.get("/v1/plans").status_code == 401
        assert f"Console  http://127.0.0.1:{server.port}/" in server.process.output()
        http.headers["Authorization"] = f"Bearer {token}"
        plan = {"plan_id": "p", "steps": [send("s")]}
        assert http.post("/v1/plans", json=plan).status_code == 202
        assert "planward_store_up 1.0" in http.get("/metrics").text

        site.redis.crash()
        away = http.get("/readyz")
        assert (away.status_code, away.json()["code"], away.headers["Retry-After"]) == (503, "store_unavailable", "5")
        assert str(site.redis.port) not in away.text
        assert http.get("/healthz").status_code == 200
        site.redis.start()
        assert http.get("/readyz").status_code == 200
        assert http.post("/v1/plans", json=plan).status_code == 200

    taken = site.cli("serve", "--port", str(server.port))
    assert (taken.returncode, taken.stdout) == (1, "")
    assert "The port is taken. Choose another with --port." in taken.stderr


def test_what_keeps_it_from_starting_is_said_plainly(site):
    bare = without("fastapi", site, "serve")
    site.configure(principals={"billing": {"token": "${env.NO_SUCH_TOKEN}", "allow": "*"}})
    unset = site.cli("serve", "--port", "0")
    assert unset.returncode == 2
    assert "principals.billing.token: Its environment variable is not set." in unset.stderr
    assert bare.wait(60) == 1
    assert bare.output() == 'The web server is not installed. Add its extra: pip install ".[web]"\n'
