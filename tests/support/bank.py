"""A bank on loopback that keeps books, so that a test can count what really happened.

POST /transfers makes a transfer, or returns the earlier one with the same Idempotency-Key. PUT makes one per ref.
GET /transfers?ref= lists them, and GET and DELETE /transfers/{id} read and reverse one.
GET /accounts/{ref} reads a balance.
"""

import json
import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "bank-token-7c41d09e"


@dataclass(frozen=True)
class Mishap:
    """What goes wrong with one request. With no `status` and no `hang`, the connection is cut."""

    applied: bool = False
    status: int | None = None
    body: object = None
    headers: tuple = ()
    hang: bool = False  # answer normally, once `Bank.wake` is set


LOST_REQUEST = Mishap()
LOST_REPLY = Mishap(applied=True)
HANG = Mishap(applied=True, hang=True)


def refusal(status, **headers):
    return Mishap(status=status, body={"error": "no"}, headers=tuple(headers.items()))


@dataclass(frozen=True)
class Request:
    verb: str
    ref: str
    headers: dict
    at: float


class Bank:
    def __init__(self, luck=lambda: None, delay=0):
        """`luck` picks the mishap of a request that has none planned. Each request takes `delay` seconds."""
        self.transfers, self.requests, self.wake = [], [], threading.Event()
        self.luck, self.delay = luck, delay
        self.busy = self.busiest = 0
        self._planned, self._keys, self._lock = defaultdict(list), {}, threading.Lock()
        self._by_ref = defaultdict(list)
        self._server = _Server(("127.0.0.1", 0), _Teller)
        self._server.bank = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def plan(self, verb, ref, *mishaps):
        """Set what happens to the next requests. `verb` is send, list, show, reverse or balance."""
        self._planned[verb, ref] = list(mishaps)

    def book(self, transfer):
        self.transfers.append(transfer)
        self._by_ref[transfer["ref"]].append(transfer)
        return transfer

    def refs(self):
        """Of the transfers that stand, in order."""
        return [transfer["ref"] for transfer in self.transfers if transfer["state"] != "reversed"]

    def made(self, ref):
        return list(self._by_ref[ref])

    def asked(self, verb, ref=None):
        return [request for request in self.requests if request.verb == verb and ref in (None, request.ref)]

    def close(self):
        self.wake.set()
        self._server.shutdown()
        self._server.server_close()

    def serve(self, method, target, headers, body):
        verb, ref, act = self._route(method, urlsplit(target), headers, body)
        with self._lock:
            self.requests.append(Request(verb, ref, dict(headers), time.time()))
            planned = self._planned[verb, ref]
            mishap = planned.pop(0) if planned else self.luck()
            self.busy += 1
            self.busiest = max(self.busy, self.busiest)
            answer = act() if mishap is None or mishap.applied else None
        time.sleep(self.delay)
        if mishap and mishap.hang:
            self.wake.wait(120)
        with self._lock:
            self.busy -= 1
        if mishap is None or mishap.hang:
            return (200, answer, ()) if answer is not None else (404, {"error": "unknown"}, ())
        return mishap.status and (mishap.status, mishap.body, mishap.headers)

    def _route(self, method, url, headers, body):
        _, collection, *name = map(unquote, url.path.split("/"))
        if collection == "accounts":
            return "balance", name[0], lambda: {"ref": name[0], "balance": 750}
        if method == "POST":
            return "send", body["ref"], lambda: self._send(body, headers.get("Idempotency-Key"))
        if method == "PUT":
            return "send", body["ref"], lambda: self._send(body, body["ref"])
        if not name:
            [ref] = parse_qs(url.query)["ref"]
            return "list", ref, lambda: self.made(ref)
        if not 0 < int(name[0]) <= len(self.transfers):
            return "show", name[0], lambda: None
        transfer = self.transfers[int(name[0]) - 1]
        if method == "DELETE":
            return "reverse", transfer["ref"], lambda: transfer.update(state="reversed") or dict(transfer)
        return "show", transfer["ref"], lambda: dict(transfer)

    def _send(self, body, key):
        if key not in self._keys or key is None:
            self._keys[key] = self.book({"id": len(self.transfers) + 1, "state": "booked", **body})
        return dict(self._keys[key])


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Teller(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def handle(self):
        with suppress(OSError, json.JSONDecodeError):  # callers are killed in mid-request
            super().handle()

    def do_GET(self):
        length = int(self.headers.get("Content-Length", 0))
        body = json.loads(self.rfile.read(length)) if length else None
        answer = self.server.bank.serve(self.command, self.path, self.headers, body)
        self.close_connection = not answer
        if answer:
            status, data, headers = answer
            content = json.dumps(data).encode()
            self.send_response(status)
            for name, value in [("Content-Type", "application/json"), ("Content-Length", len(content)), *headers]:
                self.send_header(name.replace("_", "-"), str(value))
            self.end_headers()
            self.wfile.write(content)

    do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *_):
        pass
