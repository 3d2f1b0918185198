"""The API and the console in this process, on one Redis and one worker for the whole folder."""

import itertools

import pytest
from starlette.testclient import TestClient

from support.bank import Bank
from support.console import console_of
from support.deployment import Deployment
from support.processes import until
from support.web import PRINCIPALS, bearer


class Api:
    def __init__(self, site, console):
        self.site, self.console, self.app, self.service = site, console, console.app, console.service
        self.http, self._numbers = TestClient(self.app, raise_server_exceptions=False), itertools.count()
        self.is_stopping = lambda: False

    def ask(self, name, line, body=None, headers=None, **options):
        method, path = line.split(" ", 1)
        headers = (bearer(name) if name else {}) | (headers or {})
        return self.http.request(method, path, json=body, headers=headers, **options)

    def unique(self, word):
        return f"{word}-{next(self._numbers)}"

    def submit(self, name, *steps, until_it_is=None, **fields):
        reply = self.ask(name, "POST /v1/plans", {"steps": steps, **fields})
        assert reply.status_code == 202, reply.text
        plan_id = reply.json()["plan_id"]
        until(lambda: until_it_is in (None, self.service.known_status(plan_id)))
        return plan_id

    def pages(self, name, path, **params):
        while True:
            page = self.ask(name, f"GET {path}", params=params).json()
            yield page["items"]
            if page["next"] is None:
                return
            params["after"] = page["next"]

    def all(self, name, path, field, **params):
        return [item[field] for page in self.pages(name, path, **params) for item in page]


@pytest.fixture(scope="session")
def _deployment(tmp_path_factory):
    site = Deployment(tmp_path_factory.mktemp("api"), Bank())
    undo = {"tool": "bank.reverse", "args": {"id": "${output.id}"}}
    try:
        site.start(
            principals=PRINCIPALS | {"shop": PRINCIPALS["shop"] | {"allow": ["bank.balance", "py.ask"]}},
            public_url="https://planward.example.com",
            rules=[{"name": "keyed", "tool": "bank.send_keyed", "then": "require_approval"}],
            # One test's failures must not open the breaker on the next.
            tools={"bank.send": {"sensitive": ["card"], "undo": undo, "breaker": {"failures": 1000}}},
        )
        site.await_workers()
        yield site
    finally:
        site.close()
        site.bank.close()


@pytest.fixture(scope="session")
def api(_deployment):
    with console_of(_deployment, is_stopping=lambda: api.is_stopping()) as console:
        api = Api(_deployment, console)
        with api.http:
            yield api


@pytest.fixture
def empty_inbox(api):
    while cases := api.service.escalations():
        case = cases[0]  # closing it may close others of its plan
        ending = next(action for action in case.actions if action in ("fail", "reject", "dismiss"))
        api.service.resolve(case.escalation_id, ending, by="a test")


@pytest.fixture
def console(api, empty_inbox):
    """A maker of signed-in clients."""
    return api.console
