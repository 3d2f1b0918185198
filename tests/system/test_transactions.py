"""A plan is submitted if and only if the application's transaction commits."""

import asyncio
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

import planward
from planward.contracts.controls import fingerprint
from planward.pending.relay import Relay, open_database
from planward.pending.table import pending
from planward.sqlalchemy import submit, submit_async
from planward.store.reading import Reader
from planward.store.redis.journals import Journals
from support import committing
from support.committing import plan
from support.postgres import running_postgres
from support.processes import PLANWARD, RedisServer, until

DAY = 86_400


@pytest.fixture(scope="module")
def shared_redis(tmp_path_factory):
    server = RedisServer(tmp_path_factory.mktemp("redis"), "--appendonly", "no")
    yield server
    server.crash()


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as server:
        yield server


class Application:
    def __init__(self, file, redis):
        file.touch()
        self.engine, self.redis = open_database(f"sqlite:///{file}"), redis
        pending.create(self.engine)
        self.store, self.client = Journals(redis.url, timeout=0.1), planward.Client(redis.url)
        self.relay = Relay(self.engine, self.store)

    def commit(self, *plans, **options):
        with self.engine.begin() as connection:
            return [submit(connection, one, **options) for one in plans]

    def change_rows(self, **values):
        with self.engine.begin() as connection:
            connection.execute(pending.update().values(values))

    def submitted(self):
        return sorted(one.plan_id for one in self.client.plans())

    def close(self):
        self.client.close()
        self.store.close()
        self.engine.dispose()


def rows(engine):
    with engine.connect() as connection:
        return connection.execute(pending.select().order_by(pending.c.created_at)).all()


@pytest.fixture
def app(tmp_path, shared_redis):
    shared_redis.client.flushall()
    with closing(Application(tmp_path / "app.db", shared_redis)) as app:
        yield app


def test_the_id_is_known_at_once_and_the_plan_arrives_as_a_client_would_send_it(app):
    messy = {"steps": plan("x")["steps"], "inputs": {"text": "é\0'%s :x", "big": 2**70, "part": 0.1}, "deadline": "1h"}
    [plan_id] = app.commit(planward.ExecutionPlan(**messy))
    assert app.submitted() == []
    app.relay.drain()
    assert (app.submitted(), rows(app.engine)) == ([plan_id], [])
    assert app.client.submit(messy | {"plan_id": plan_id}) == plan_id  # other content would be a conflict


def test_a_bad_plan_is_refused_inside_the_transaction(app):
    with pytest.raises(planward.PlanwardError, match="nowhere"):
        app.commit(plan("good"), {"steps": [{"tool": "bank.send", "args": {"ref": "${steps.nowhere.output}"}}]})
    assert rows(app.engine) == []


def test_the_principal_and_tenant_are_the_applications_and_no_token_is_stored(app, monkeypatch, tmp_path):
    app.commit(plan("anonymous"))
    app.commit(plan("given") | {"tenant": "acme"}, token="marmalade-1")
    monkeypatch.setenv("PLANWARD_TOKEN", "marmalade-2")
    app.commit(plan("ambient"))
    assert b"marmalade" not in (tmp_path / "app.db").read_bytes()
    app.relay.drain()
    states = [Reader(app.store, name).state_or_tombstone() for name in ("anonymous", "given", "ambient")]
    expected = [(None, None), (fingerprint("marmalade-1"), "acme"), (fingerprint("marmalade-2"), None)]
    assert [(state.signer, state.tenant) for state in states] == expected


def test_an_async_session_commits_and_rolls_back_its_plans(app):
    async def use():
        engine = create_async_engine(app.engine.url.set(drivername="sqlite+aiosqlite"))
        async with AsyncSession(engine) as session:
            await submit_async(session, plan("rolled-back"))
            await session.rollback()
            await submit_async(session, plan("committed"))
            with pytest.raises(TypeError, match="submit_async"):
                submit(session, plan("never-awaited"))
            await session.commit()
        await engine.dispose()

    asyncio.run(use())
    with pytest.raises(TypeError, match="not Engine"):
        submit(app.engine, plan("in-no-transaction"))
    app.relay.drain()
    assert app.submitted() == ["committed"]


def test_several_relays_share_the_rows(app):
    app.client.submit(plan("taken") | {"goal": "Another"})
    names = app.commit(*(plan(f"plan-{number}") for number in range(20)), plan("taken"))
    with ThreadPoolExecutor() as pool:
        list(pool.map(Relay.drain, [Relay(app.engine, app.store) for _ in range(3)]))
    assert app.submitted() == sorted(names)
    assert ([row.plan_id for row in rows(app.engine)], len(app.client.escalations())) == (["taken"], 1)


def test_rows_wait_while_redis_is_down(tmp_path):
    redis = RedisServer(tmp_path / "redis")
    try:
        with closing(Application(tmp_path / "app.db", redis)) as app:
            redis.crash()
            app.commit(plan("patient"))
            with pytest.raises(planward.PlanwardError, match="Redis"):
                app.relay.drain()
            assert [row.refusal for row in rows(app.engine)] == [None]
            redis.start()
            app.relay.drain()
            assert app.submitted() == ["patient"]
    finally:
        redis.crash()


def test_a_refused_row_stays_is_escalated_and_blocks_no_other(app):
    app.commit(plan("mangled"))
    app.change_rows(plan='{"steps": ')
    app.commit(plan("twice") | {"goal": "One"}, plan("twice") | {"goal": "Another"}, plan("behind"))
    app.relay.drain()
    assert app.submitted() == ["behind", "twice"]
    assert [name for name, _ in app.relay.refused()] == ["mangled", "twice"]
    cases = {(case.reason, case.plan_id, case.error.kind) for case in app.client.escalations()}
    assert cases == {("dead_letter", "mangled", "invalid_plan"), ("dead_letter", "twice", "plan_conflict")}


def test_a_row_that_the_store_may_have_forgotten_waits_for_a_person(app):
    app.client.submit(plan("remembered"))
    app.commit(plan("remembered"), plan("forgotten"))
    app.change_rows(created_at=pending.c.created_at - 31 * DAY)
    app.relay.drain()
    assert app.submitted() == ["remembered"]
    [case] = app.client.escalations()
    assert (case.plan_id, "may have run" in case.error.message) == ("forgotten", True)

    with pytest.raises(planward.PlanwardError, match="No refused row"):
        app.relay.retry("remembered")
    app.relay.retry("forgotten")
    app.relay.drain()
    assert (app.submitted(), rows(app.engine)) == (["forgotten", "remembered"], [])


@pytest.mark.parametrize(
    ("url", "complaint"),
    [("sqlite:///nowhere.db", "no SQLite database"), ("mysql://me:secret@127.0.0.1/x", "must be postgresql")],
)
def test_a_wrong_database_is_named(url, complaint):
    with pytest.raises(planward.PlanwardError, match=complaint) as raised:
        open_database(url)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("framework", "database"),
    [
        pytest.param("django", "sqlite", marks=pytest.mark.slow),
        pytest.param("django", "postgres", marks=pytest.mark.services),
        pytest.param("sqlalchemy", "postgres", marks=pytest.mark.services),
    ],
)
def test_a_write_is_made_once_though_the_application_and_the_relay_are_killed(framework, database, site, request):
    url = f"sqlite:///{site.folder}/app.db"
    if database == "postgres":
        url = request.getfixturevalue("postgres").new_schema().replace("postgresql:", "postgres:")
    client = site.start()
    for program in (framework, "relay"):  # one dies just after its commit, and the other just before its delete
        process = site.spawn(sys.executable, committing.__file__, program, url)
        assert process.wait(60) == -signal.SIGKILL, process.output()
    engine = open_database(url)
    assert site.ended("committed").status == "success"
    assert [row.plan_id for row in rows(engine)] == ["committed"]

    relay = site.spawn(PLANWARD, "relay", "env:DATABASE_URL", env={"DATABASE_URL": url})
    until(lambda: not rows(engine))
    with engine.begin() as slow:  # its row is the older, but commits after a later one has been relayed
        submit(slow, plan("slow"))
        if database == "postgres":
            with engine.begin() as quick:
                submit(quick, plan("quick"))
            until(lambda: not rows(engine))
    until(lambda: not rows(engine))
    relay.terminate()
    assert relay.wait(30) == 0
    engine.dispose()
    names = ["committed", "quick", "slow"] if database == "postgres" else ["committed", "slow"]
    assert {one.plan_id: site.ended(one.plan_id).status for one in client.plans()} == dict.fromkeys(names, "success")
    assert sorted(transfer["ref"] for transfer in site.bank.transfers) == names
