"""An MCP server that misbehaves on request. It needs no SDK, so it starts at once.

Run as a script, it speaks stdio. Each call is noted in `calls.log`, in `folder`, before anything else is done.
"""

import json
import os
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

COMMAND = [sys.executable, "-S", __file__]

_ANY = {"type": "object", "additionalProperties": True}
TOOLS = [
    {"name": "look", "title": "Have a look", "inputSchema": _ANY, "annotations": {"readOnlyHint": True}},
    {"name": "set", "inputSchema": _ANY, "annotations": {"idempotentHint": True}},
    {"name": "post/note", "inputSchema": _ANY, "outputSchema": {"type": "object", "required": ["pid"]}},
]


def calls(folder):
    """The process id of each call so far."""
    log = Path(folder, "calls.log")
    return [int(line) for line in log.read_text().split()] if log.exists() else []


def answer(message, folder):
    params = message.get("params", {})
    match message["method"]:
        case "initialize":
            Path(folder, "started").write_text(str(os.getpid()))
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "unruly", "version": "1"}}
            body = {"result": {"protocolVersion": "2025-11-25", **about}}
        case "ping":
            body = {"result": {}}
        case "tools/list":
            body = {"result": {"tools": TOOLS[1:] if "cursor" in params else TOOLS[:1], "nextCursor": ""}}
        case "tools/call":
            with Path(folder, "calls.log").open("a") as log:
                print(os.getpid(), file=log)
            args = params["arguments"]
            sys.stderr.write(args.get("stderr", ""))
            sys.stderr.flush()
            while "until" in args and not Path(folder, args["until"]).exists():
                time.sleep(0.01)
            seen = {"pid": os.getpid(), "env": sorted(os.environ), "args": args}
            body = args.get("reply") or {"result": {"content": [], "structuredContent": seen}}
        case _:
            body = {"error": {"code": -32601, "message": "No such method"}}
    return {"jsonrpc": "2.0", "id": message["id"], **body}


class HttpServer(ThreadingHTTPServer):
    """A call's `http` is a status to answer with, `drop`, `flood`, `stream`, or `vanish` in a resumable stream."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.session = folder, "first"
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.socket.close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message, server = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        if self.headers["Authorization"] != "Bearer sesame":
            return self.send(401)
        if self.headers.get("Mcp-Session-Id", server.session) != server.session:
            return self.send(404)
        if "id" not in message:
            return self.send(202)
        reply = json.dumps(answer(message, server.folder))
        match message.get("params", {}).get("arguments", {}).get("http"):
            case "drop":
                return None
            case "vanish":
                server.close()
                return self.send(200, "id: 1\nretry: 1\ndata:\n\n", "text/event-stream")
            case "stream":
                return self.send(200, f"data: {reply}\n\n", "text/event-stream")
            case "flood":
                with suppress(ConnectionError):
                    self.send(200, reply + " " * 10**7)
                return None
            case int(status):
                return self.send(status)
        return self.send(200, reply)

    def send(self, status, body="", kind="application/json"):
        self.send_response(status)
        headers = {"Mcp-Session-Id": self.server.session, "Retry-After": 7, "Location": "/mcp"}
        for name, value in (headers | ({"Content-Type": kind} if body else {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(_encoded(body))

    def do_GET(self):
        self.send(405)

    do_DELETE = do_GET

    def log_message(self, *_):
        pass


def _encoded(text):
    return text.encode().replace(b"NOT-UTF-8", b"\xff")


def _reply_to(message):
    os.write(1, _encoded(f"{json.dumps(answer(message, '.'))}\n"))


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            threading.Thread(target=_reply_to, args=(message,)).start()  # which keeps it alive after its input ends
