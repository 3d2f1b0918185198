"""A TCP relay on loopback that cuts a connection at a chosen point of its conversation."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


@contextmanager
def serving(handler):
    """Yields the port of a TCP server that has this handler class."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def severing(port, marker, *, delivered):
    """The first time that a client sends `marker`, it is cut off: before the server gets it, or before the reply."""
    once = threading.Lock()

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
                other = {self.request: server, server: self.request}
                while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                    if source is self.request and marker in data and once.acquire(blocking=False):
                        if delivered:
                            server.sendall(data)
                            server.recv(65536)
                        return
                    other[source].sendall(data)

    return serving(Relay)
