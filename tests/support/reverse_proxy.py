"""A reverse proxy on loopback that serves another server under a prefix, and fails as real ones do."""

import http.client
import threading
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

PREFIX = "/apps/planward"


@dataclass
class Fault:
    """What becomes of one request. With no `status` its connection is cut, after the `raw` bytes."""

    status: int | None = None
    is_passed_on: bool = True
    headers: dict = field(default_factory=dict)
    raw: bytes = b""


class ReverseProxy(ThreadingHTTPServer):
    """Each request takes the first of `faults`, if there is one. An error page lists the request's headers."""

    def __init__(self, upstream, tls=None):
        super().__init__(("127.0.0.1", 0), _Relay)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.upstream, self.faults, self.requests = upstream, [], []
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}{PREFIX}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Relay(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(f"{self.command} {self.path}")
        fault = self.server.faults.pop(0) if self.server.faults else None
        if not self.path.startswith(PREFIX):
            fault = Fault(404, is_passed_on=False)
        if not fault or fault.is_passed_on:
            try:
                reply = self._pass_on(body)
            except OSError:
                fault = Fault(502)
        with suppress(OSError):
            if not fault:
                self._answer(*reply)
            elif fault.status:
                page = f"<html><pre>{self.headers}</pre></html>".encode()
                self._answer(fault.status, {"Content-Type": "text/html"} | fault.headers, page)
            else:
                self.wfile.write(fault.raw)

    do_POST = do_PUT = do_DELETE = do_GET

    def _pass_on(self, body):
        with closing(http.client.HTTPConnection(urlsplit(self.server.upstream).netloc)) as upstream:
            upstream.request(self.command, self.path.removeprefix(PREFIX), body, dict(self.headers))
            reply = upstream.getresponse()
            return reply.status, reply.headers, reply.read()  # not as a dict, which would keep one Set-Cookie

    def _answer(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
