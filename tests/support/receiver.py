"""A webhook's endpoint, which notes what it is sent and answers as a test tells it to."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Received(NamedTuple):
    path: str
    headers: dict
    body: bytes

    @property
    def data(self):
        return json.loads(self.body)["data"]


class Receiver(ThreadingHTTPServer):
    """`answer` gives a status, a status and headers, or "drip": a reply whose head goes on until `wake` is set."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received, self.wake, self.answer = [], threading.Event(), lambda request: 204
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def at(self, path):
        return [request for request in self.received if request.path == path]

    def close(self):
        self.wake.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        with suppress(OSError):
            super().handle()

    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Received(self.path, headers, self.rfile.read(int(headers["content-length"])))
        answer = self.server.answer(request)
        self.server.received.append(request)
        status, extra = answer if isinstance(answer, tuple) else (answer, {})
        self.send_response(200 if status == "drip" else status)
        while status == "drip" and not self.server.wake.wait(0.05):
            self.send_header("still", "here")
            self.flush_headers()
        for name, value in {"content-length": "0", **extra}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
