"""An HTTP server on loopback that gives the replies of its `script` and notes its requests in `seen`."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from planward.contracts.policy import ToolPolicy
from planward.payloads import Redactor
from planward.tools.gate import Gate
from planward.tools.registry import Registry
from planward_adapters import http


def reply(status=200, body=b"{}", **headers):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()

    def send(handler):
        handler.send_response(status)
        for name, value in ({"Content_Type": "application/json", "Content_Length": len(body)} | headers).items():
            handler.send_header(name.replace("_", "-"), str(value))
        handler.end_headers()
        handler.wfile.write(body)

    return send


def drop(handler):
    handler.close_connection = True


def cut_short(handler):
    reply(body=b'{"id"', Content_Length=99)(handler)
    drop(handler)


def stall(handler):
    handler.rfile.read()  # until the caller hangs up


def trickle(handler):
    reply(body=b"", Content_Length=10**9)(handler)
    while not handler.server.closing.wait(0.01):
        handler.wfile.write(b" ")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        line, port = f"{self.command} {self.path}", self.client_address[1]
        self.server.seen.append(SimpleNamespace(line=line, headers=self.headers, body=body, port=port))
        with suppress(OSError):
            (self.server.script.pop(0) if self.server.script else reply())(self)

    do_GET = do_POST = do_PUT = do_DELETE = do_QUERY = do_COPY = answer

    def log_message(self, *words):
        pass


@contextmanager
def scripted_server(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.script, server.closing = [], [], threading.Event()
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.002,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with scripted_server() as server:
        yield server


@pytest.fixture
def connect(server, perform, monkeypatch):
    """Configure a service, and get a function that calls its tool `t` against the replies given."""
    monkeypatch.setattr("ssl.SSLContext.load_verify_locations", lambda *_, **__: None)  # slow, and nothing here is TLS

    def connect(effect=None, **settings):
        service = http.Service(**{"base_url": f"{server.url}/v1"} | settings)
        gate = Gate(Registry(service.tools("s"), {"s.t": ToolPolicy(effect=effect)}), Redactor())

        def call(*replies, timeout=30, purpose="call", **args):
            server.script += replies
            return perform(gate, "s.t", args, timeout=timeout, purpose=purpose)

        call.violations = lambda **args: [str(found) for found in gate.registry["s.t"].tool.input.violations(args)]
        return call

    return connect


@pytest.fixture
def declare(connect):
    """As `connect`, for one declared request."""

    def declare(request="POST /a", effect=None, service=None, **endpoint):
        tool = {"request": request, "input": {"additionalProperties": True}, **endpoint}
        return connect(effect, tools={"t": tool}, **(service or {}))

    return declare
