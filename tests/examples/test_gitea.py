"""The golden path: a real Redis, a real worker and a real Gitea."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from planward.documents import read_documents
from support.gitea import running_gitea

TITLE = "Order 1042 arrived broken"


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


def test_an_issue_is_opened_once_even_when_the_reply_is_lost(checkout, site):
    example = checkout.root / "examples/gitea"
    [commands] = checkout.commands("examples/gitea/README.md")
    plan = read_documents(example / "plan.yaml", "invalid_plan")[0].data

    with running_gitea() as gitea, lossy_proxy(gitea.url) as (url, doomed):
        repository = gitea.new_repository("orders")
        site.env |= {"GITEA_URL": url, "GITEA_REPO": repository, "GITEA_TOKEN": gitea.token}
        site.env["PLANWARD_CONFIG"] = str(example / "planward.yaml")
        client = site.start()

        printed = checkout.shell(commands, example)
        assert "Plan report-1042: success" in printed
        assert gitea.token not in printed
        assert gitea.issues(repository) == [(TITLE, 1)]
        changes = site.queue("planward.results")
        assert [(change["sequence"], change["step_id"], change["status"]) for change in changes] == [
            (1, "issue", "success"),
            (2, "comment", "success"),
            (3, None, "success"),
        ]
        assert changes[-1]["receipt"]["applied"] == ["issue", "comment"]

        replanned = client.wait(client.submit(plan | {"plan_id": "replanned"}), timeout=60)
        assert replanned.steps["issue"].deduplicated
        assert gitea.issues(repository) == [(TITLE, 2)]

        # The first issue's title differs from this one by a digit, and must not be taken for it.
        doomed.append(b"POST ")
        lost = client.wait(client.submit(plan | {"plan_id": "lost", "inputs": {"order_id": 104}}), timeout=60)
        assert lost.status == "success"
        assert [event.purpose for event in client.events("lost")] == ["call", "lookup", "verify", "call"]
        assert sorted(gitea.issues(repository)) == [("Order 104 arrived broken", 1), (TITLE, 2)]
