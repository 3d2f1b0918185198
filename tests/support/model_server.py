"""A model provider on loopback that refuses what the real ones do, and otherwise sends scripted bytes."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import planward
from support.model_rules import refusal

KEY = "sk-test-5be1c07a93"
CALLS = [
    {"id": "a", "name": "bank__balance", "arguments": '{"ref":  "é"}'},
    {"id": "b", "name": "finish", "arguments": "{}"},
]


@dataclass(frozen=True)
class Answer:
    parts: object
    """Bytes, each flushed as it comes. A generator can wait between them."""
    status: int = 200
    headers: dict = field(default_factory=dict)
    cut: bool = False  # the connection drops before the body's end


def whole(data, status=200, headers=None):
    return Answer([json.dumps(data).encode()], status, {"Content-Type": "application/json"} | (headers or {}))


def event(data):
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)}\n\n".encode()


def streamed(events, cut=False):
    parts = (item if isinstance(item, bytes) else event(item) for item in events)
    return Answer(parts, headers={"Content-Type": "text/event-stream"}, cut=cut)


def answered(reply):
    """A reply and its results as the next request has them, where the calls have ids of the agent step's own."""
    calls = [call | {"id": f"call_1_{number}"} for number, call in enumerate(reply.calls, 1)]
    results = [{"role": "tool", "content": "750", "call_id": call["id"]} for call in calls]
    return [{"role": "assistant", "content": reply.text, "calls": calls}, *results]


class ModelServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers, self.requests, self.chunks = [], [], []
        self.hung_up, self.closing = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def ask(self, driver, answer, **request):
        """Have a driver make one request, which gets this answer."""
        self.answers.append(answer)
        usual = {"messages": [{"role": "user", "content": "Go"}], "tools": [], "timeout": 30}
        return driver.ask(planward.ModelRequest(**usual | {"on_chunk": self.chunks.append} | request))

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


@dataclass(frozen=True)
class Request:
    path: str
    headers: dict
    body: dict


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(Request(self.path, {k.lower(): v for k, v in self.headers.items()}, body))
        answer = self.server.answers.pop(0)
        if reason := refusal(self.path, body):
            answer = whole({"error": {"type": "invalid_request_error", "message": reason}}, 400)
        self.send_response(answer.status)
        for name, value in (answer.headers | {"Transfer-Encoding": "chunked", "Connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()
        try:
            for part in answer.parts:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))
            if not answer.cut:
                self.wfile.write(b"0\r\n\r\n")
        except ConnectionError:
            self.server.hung_up.set()

    def log_message(self, *_):
        pass
