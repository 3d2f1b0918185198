"""The API in this process, on one Redis and one worker for the whole folder."""

import itertools

import pytest
from starlette.testclient import TestClient

from planward.desk import Desk
from planward.settings import load_config
from planward.web.access import Doorkeeper
from planward.web.app import create_app
from planward.web.service import Service
from support.bank import Bank
from support.deployment import Deployment
from support.processes import until
from support.web import PRINCIPALS, bearer


class Api:
    def __init__(self, site, desk):
        self.site, self.desk, self._numbers = site, desk, itertools.count()
        configuration = load_config(site.folder / "planward.yaml", secrets=False)
        self.is_stopping = lambda: False
        service, doorkeeper = Service(desk, configuration), Doorkeeper(configuration)
        self.app = create_app(service, doorkeeper, is_stopping=lambda: self.is_stopping())
        self.http = TestClient(self.app, raise_server_exceptions=False)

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
        until(lambda: until_it_is in (None, self.desk.known_status(plan_id)))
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
            tools={"bank.send": {"sensitive": ["card"], "undo": undo}},
        )
        site.await_workers()
        yield site
    finally:
        site.close()
        site.bank.close()


@pytest.fixture(scope="session")
def api(_deployment):
    with Desk(_deployment.redis.url) as desk:
        api = Api(_deployment, desk)
        with api.http:
            yield api
