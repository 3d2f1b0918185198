"""A proxy on loopback that passes a request on and drops its reply."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


@contextmanager
def lossy_proxy(url):
    """Yields its URL and a list. Add the start of a request to the list, and that request loses its reply."""
    target, doomed = urlsplit(url), []

    class Relay(socketserver.BaseRequestHandler):
        cut = False

        def handle(self):
            with suppress(OSError), socket.create_connection((target.hostname, target.port)) as server:
                threading.Thread(target=self.pass_replies, args=(server,), daemon=True).start()
                while data := self.request.recv(65536):
                    if doomed and data.startswith(doomed[-1]):
                        self.cut = doomed.pop()
                    server.sendall(data)

        def pass_replies(self, server):
            with suppress(OSError):
                while (data := server.recv(65536)) and not self.cut:
                    self.request.sendall(data)
                self.request.shutdown(socket.SHUT_RDWR)

    class Proxy(socketserver.ThreadingTCPServer):
        daemon_threads = True

    with Proxy(("127.0.0.1", 0), Relay) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_address[1]}", doomed
        finally:
            proxy.shutdown()
