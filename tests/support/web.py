"""`planward serve` for a deployment, with a principal for each role.

site.start(principals=PRINCIPALS)
server = Server(site)
server.as_("billing").post("/v1/plans", json=plan)
"""

import sys
from contextlib import suppress

import httpx2

import planward
from support.processes import PLANWARD, free_port, until

ROLES = {
    "billing": ["submitter"],
    "shop": ["submitter"],
    "rita": ["reviewer"],
    "otto": ["operator"],
    "audrey": ["auditor"],
    "sam": ["submitter", "reviewer"],
}
TOKENS = {name: f"token-of-{name}-for-tests" for name in ROLES}
PRINCIPALS = {
    name: {"token": TOKENS[name], "roles": roles} | ({"allow": ["*"]} if {"submitter", "operator"} & {*roles} else {})
    for name, roles in ROLES.items()
}


def bearer(name):
    return {"Authorization": f"Bearer {TOKENS[name]}"}


def client_of(site, name):
    """A Python client whose plans are that principal's."""
    return planward.Client(site.redis.url, token=TOKENS[name])


def without(module, site, *words):
    """The command, where a package is not installed."""
    script = f"import sys; sys.modules[{module!r}] = None; from planward.cli import main; main()"
    return site.spawn(sys.executable, "-c", script, *words)


class Server:
    def __init__(self, site, *options, command="serve", lacking=None):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        words = command, "--port", str(self.port), *options
        self.process = without(lacking, site, *words) if lacking else site.spawn(PLANWARD, *words)
        until(self._answers, timeout=60)

    def as_(self, name=None):
        """An HTTP client with that principal's token, or with none."""
        return httpx2.Client(base_url=self.url, headers=bearer(name) if name else {}, timeout=60, trust_env=False)

    def sign_in_link(self, name):
        return f"{self.url}/sign-in?token={TOKENS[name]}"

    def _answers(self):
        assert self.process.poll() is None, self.process.output()
        with suppress(httpx2.TransportError), self.as_() as anybody:
            return anybody.get("/healthz")
        return False
