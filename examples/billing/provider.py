"""A fake provider on loopback, with three books: charges, ledger entries and mails. Some invoices go wrong."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

Row = dict[str, Any]

# A book refuses every nth invoice.
REFUSALS = {
    "charges": (10, 402, "The card was declined."),
    "entries": (17, 422, "The account is closed."),
    "mails": (23, 422, "There is no such address."),
}
SPOILED = 37  # every nth row of a book is written, and then answered with a 500


class Provider(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, invoices: int) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.invoices = {f"INV-{n}": 1000 + n * 37 % 9000 for n in range(1, invoices + 1)}
        self.books: dict[str, list[Row]] = {book: [] for book in REFUSALS}
        self.lock = threading.Lock()
        self._charges_by_key: dict[str, Row] = {}

    def rows(self, book: str, invoice: str) -> list[Row]:
        return [row for row in self.books[book] if row["invoice"] == invoice]

    def answer(self, method: str, path: list[str], fields: Row, key: str | None) -> tuple[int, Any]:
        match method, path:
            case "GET", ["due"]:
                paid = {row["invoice"] for row in self.books["charges"] if not row["void"]}
                return 200, [{"number": name, "cents": due} for name, due in self.invoices.items() if name not in paid]
            case "GET", [book]:
                return 200, [row for row in self.rows(book, fields["invoice"]) if not row["void"]]
            case "POST", [book]:
                return self._write(book, fields, key)
            case "DELETE", [book, number]:
                (row := self.books[book][int(number) - 1])["void"] = True
                return 200, row
        return 404, {}

    def _write(self, book: str, fields: Row, key: str | None) -> tuple[int, Row]:
        every, status, why = REFUSALS[book]
        if int(fields["invoice"].removeprefix("INV-")) % every == 0:
            return status, {"error": why}
        if key in self._charges_by_key:
            return 200, self._charges_by_key[key]
        self.books[book].append(row := fields | {"id": len(self.books[book]) + 1, "void": False})
        if key and book == "charges":
            self._charges_by_key[key] = row
        return (200, row) if row["id"] % SPOILED else (500, {})


class Handler(BaseHTTPRequestHandler):
    server: Provider
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError, json.JSONDecodeError):  # its worker was killed
            super().handle()

    def respond(self) -> None:
        url, length = urlsplit(self.path), int(self.headers["Content-Length"] or 0)
        fields = json.loads(self.rfile.read(length)) if self.command == "POST" else dict(parse_qsl(url.query))
        with self.server.lock:
            key = self.headers["Idempotency-Key"]
            status, reply = self.server.answer(self.command, url.path.split("/")[1:], fields, key)
            body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_DELETE = respond

    def log_message(self, *_: Any) -> None:
        pass
