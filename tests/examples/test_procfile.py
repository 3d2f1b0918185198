import signal
import socket
import urllib.request
from contextlib import suppress

import pytest

import planward
from support.processes import BIN, free_port, until


def test_honcho_runs_a_worker_the_web_server_and_flower_on_the_embedded_server(checkout, site, monkeypatch):
    port, web_port = free_port(), free_port()
    unasked = {"REDIS_URL": "another application's"}
    honcho = site.spawn(BIN / "honcho", "start", env={"FLOWER_PORT": str(port), "PORT": str(web_port)} | unasked)

    def answers(port, path):
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=5) as reply:
            return reply.status == 200
        return False

    try:
        until(lambda: "is ready. Tools: 3" in honcho.output() and answers(port, "/healthcheck"), timeout=60)
        until(lambda: answers(web_port, "/readyz"), timeout=60)
        assert site.cli("submit", "examples/refund/plan.yaml").stdout == "refund-1042\n"
        monkeypatch.chdir(checkout.root)
        with planward.Client() as client:
            assert client.wait("refund-1042", timeout=60).status == "success"
    finally:
        honcho.send_signal(signal.SIGTERM)  # its children are in groups of their own, which only it can stop
        honcho.wait(60)

    assert "worker.1 stopped" in honcho.output()
    for closed in (port, web_port):
        with socket.socket() as probe:
            assert probe.connect_ex(("127.0.0.1", closed))
    until(lambda: not (checkout.root / ".planward/redis.sock").exists())


@pytest.mark.parametrize(("redis_url", "address"), [("env:REDIS_URL", "0.0.0.0"), ("", "")])
def test_web_is_told_to_leave_loopback_only_if_it_has_a_redis(checkout, site, redis_url, address):
    stand_in = checkout.root / "bin/planward"
    stand_in.parent.mkdir()
    stand_in.write_text('#!/bin/sh\necho "[$PLANWARD_SERVE_ADDRESS]" "$@"')
    stand_in.chmod(0o755)
    site.env |= {"PATH": f"{stand_in.parent}:{site.env['PATH']}", "PLANWARD_REDIS_URL": redis_url, "PORT": "4321"}
    assert f"[{address}] serve --port 4321" in checkout.shell("honcho start web")
