"""`planward flower` for a deployment, once it hears a worker."""

import base64
import json
import urllib.request
from contextlib import suppress

from support.processes import PLANWARD, free_port, until

_LOGIN = "ops:for-tests"


class Flower:
    def __init__(self, site):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.process = site.spawn(PLANWARD, "flower", "--port", str(self.port), f"--basic-auth={_LOGIN}")
        until(self._hears_events, timeout=60)

    def text(self, path):
        login = {"Authorization": f"Basic {base64.b64encode(_LOGIN.encode()).decode()}"}
        with urllib.request.urlopen(urllib.request.Request(self.url + path, headers=login), timeout=30) as reply:
            return reply.read().decode()

    def api(self, path):
        return json.loads(self.text(f"/api/{path}"))

    def steps(self, query=""):
        """Each step's task, as "plan / step / tool" and its state."""
        tasks = self.api(f"tasks?{query}").values()
        steps = (task for task in tasks if task["name"] not in ("planward.dispatch", None))
        return sorted((f"{task['args']} / {task['name']}", task["state"]) for task in steps)

    def everything(self):
        """All that it shows of the workers and the broker."""
        workers = until(
            lambda: (found := self.api("workers?refresh=1")) and all("conf" in w for w in found.values()) and found
        )
        paths = ["/", "/broker", "/api/tasks", "/api/workers", *(f"/worker/{name}" for name in workers)]
        return "\n".join(map(self.text, paths))

    def _hears_events(self):
        assert self.process.poll() is None, self.process.output()
        with suppress(OSError):
            return self.api("workers?status=1")  # a heartbeat has come
        return False
