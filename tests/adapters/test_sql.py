"""The SQL adapter on a real SQLite file and a real PostgreSQL."""

import signal
import socket
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy

import planward
from planward_adapters.sql import Database
from planward_adapters.sql.transactions import CommitError, Transaction
from support.pages import blocks_of, follow_recipe
from support.postgres import PASSWORD, running_postgres
from support.severing import severing

TAKE = "UPDATE stock SET units = units - 1 WHERE sku = 'lamp' RETURNING units"
TAKEN = {"count": 1, "rows": [{"units": 4}]}
POSTGRES = pytest.param("postgres", marks=pytest.mark.services)
only_postgres = pytest.mark.parametrize("shop", [POSTGRES], indirect=True)


class Shop:
    def __init__(self, url):
        self.url = url
        address = url.replace("postgresql:", "postgresql+psycopg:")
        self.engine = sqlalchemy.create_engine(address, poolclass=sqlalchemy.NullPool)
        self.sql(
            "CREATE TABLE stock (sku TEXT PRIMARY KEY, units INTEGER CHECK (units >= 0))",
            "CREATE TABLE orders (sku TEXT REFERENCES stock DEFERRABLE INITIALLY DEFERRED)",
            "INSERT INTO stock VALUES ('lamp', 5), ('desk', 5)",
        )

    def sql(self, *statements):
        with self.engine.begin() as connection:
            result = [connection.exec_driver_sql(statement) for statement in statements][-1]
            return result.scalar() if result.returns_rows else None

    def lamps(self):
        return self.sql("SELECT units FROM stock WHERE sku = 'lamp'")

    def call(self, statement, args=None, *, key="key", effect=None, timeout=30, url=None, lookup=False, **fields):
        settings = {"url": url or self.url, "tools": {"it": {"statement": statement, **fields}}}
        tool = list(Database.model_validate(settings).tools("shop"))[lookup]
        timing = {"effect": effect or tool.policy.effect, "deadline": time.monotonic() + timeout}
        ctx = planward.ToolContext(plan_id="p", step_id="s", attempt=1, idempotency_key=key, **timing)
        return tool.call(args or {}, ctx)

    def recorded(self, **options):
        return self.call(TAKE, {"key": "key"}, lookup=True, **options)


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", POSTGRES])
def shop(request, tmp_path):
    if request.param == "sqlite":
        return Shop(f"sqlite:///{tmp_path}/shop.db")
    return Shop(request.getfixturevalue("postgres").new_schema())


def test_attempts_that_overlap_make_one_write_even_before_the_table_exists(shop):
    with ThreadPoolExecutor(6) as threads:
        outputs = list(threads.map(lambda key: shop.call(TAKE, key=key), "ababab"))
    assert outputs == outputs[:2] * 3
    assert {output["rows"][0]["units"] for output in outputs} == {3, 4}
    assert shop.lamps() == 3


def test_an_open_transaction_is_neither_repeated_nor_called_absent(shop, monkeypatch):
    shop.call("DELETE FROM orders", key="makes the table")
    with pytest.raises(planward.NotFound):
        shop.recorded()
    ready, go, commit = threading.Event(), threading.Event(), Transaction.commit
    monkeypatch.setattr(Transaction, "commit", lambda self: (ready.set(), go.wait(30), commit(self)))
    with ThreadPoolExecutor() as threads:
        first = threads.submit(shop.call, TAKE)
        assert ready.wait(30)
        with pytest.raises(planward.Unavailable):
            shop.recorded(timeout=0.3)
        second = threads.submit(shop.call, TAKE)
        go.set()
    assert (first.result(), second.result(), shop.recorded(), shop.lamps()) == (TAKEN, TAKEN, TAKEN, 4)


@pytest.mark.parametrize("shop", ["sqlite"], indirect=True)
def test_a_commit_that_a_reader_blocks_had_no_effect(shop):
    with shop.engine.connect() as reader, pytest.raises(planward.Unavailable, match="locked"):
        reader.exec_driver_sql("BEGIN")
        reader.exec_driver_sql("SELECT * FROM stock").all()
        shop.call(TAKE, timeout=0.5)
    assert (shop.lamps(), shop.call(TAKE)) == (5, TAKEN)


def test_arguments_are_only_ever_values(shop):
    sku = "x'); DELETE FROM stock; -- :units %s"
    schema = {"properties": {"sku": {}, "units": {}}}
    added = shop.call("INSERT INTO stock VALUES (:sku, :units) RETURNING *", {"sku": sku}, input=schema)
    assert added["rows"] == [{"sku": sku, "units": None}]
    assert shop.call("SELECT :list AS list", {"list": [1, {"a": "é"}]})["rows"] == [{"list": '[1,{"a":"é"}]'}]
    counted = shop.call("WITH n AS (SELECT 1) UPDATE stock SET units = 0 WHERE sku LIKE '%'", key="another")
    assert counted == {"count": 3, "rows": []}


def test_the_database_stops_a_read_that_writes(shop):
    with pytest.raises(planward.Rejected, match=r"read-?only"):
        shop.call(TAKE, effect="read")
    assert shop.lamps() == 5


@pytest.mark.parametrize(
    ("statement", "fields", "kind", "message"),
    [
        ("UPDATE stock SET units = 0", {"expect_rows": 1}, planward.Rejected, "count was 2"),
        ("DELETE FROM orders", {"expect_rows": 1}, planward.Rejected, "count was 0"),
        ("SELECT * FROM orders", {"expect_rows": 1}, planward.NotFound, "count was 0"),
        ("UPDATE stock SET units = -1", {}, planward.Rejected, "(?i)check constraint"),
        ("INSERT INTO orders VALUES ('refused at COMMIT')", {}, planward.Rejected, "(?i)foreign key"),
        ("UPDATE stok SET units = 0", {}, planward.Rejected, "stok"),
        (f"{TAKE}, units", {}, planward.Rejected, "Two columns"),
        (f"{TAKE}, :big", {"args": {"big": "x" * 2**20}}, planward.Rejected, "over [0-9,]+ bytes"),
        ("UPDATE stock SET units = :n", {"args": {"n": 10**30}}, planward.InvalidArgs, "large|Range"),
        (TAKE, {"timeout": 0}, planward.Unavailable, "time ran out"),
    ],
)
def test_a_failure_changes_nothing_and_leaves_the_key_free(shop, statement, fields, kind, message):
    with pytest.raises(kind, match=message):
        shop.call(statement, **fields)
    assert (shop.call(TAKE), shop.sql("SELECT count(*) FROM orders")) == (TAKEN, 0)


def test_endless_statements_are_stopped(shop):
    endless = "(WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n) AS numbers"
    with pytest.raises(planward.Unavailable, match="time"):
        shop.call(f"UPDATE stock SET units = (SELECT count(*) FROM {endless})", timeout=0.4)
    with pytest.raises(planward.Rejected, match=r"over [0-9,]+ bytes"):
        shop.call(f"SELECT i, :pad AS pad FROM {endless}", {"pad": "x" * 1000})
    assert shop.lamps() == 5


def test_no_error_quotes_an_argument(shop):
    shop.sql("INSERT INTO stock VALUES ('Confidential', 1)")
    quoting = {
        "sqlite": ["SELECT json_extract('{}', :value)"],
        "postgresql": ["SELECT CAST(:value AS integer)", "SELECT CAST(:value AS regclass)"],
    }
    for statement in ["INSERT INTO stock VALUES (:value, 1)", *quoting[shop.engine.name]]:
        with pytest.raises((planward.Rejected, planward.InvalidArgs)) as raised:
            shop.call(statement, {"value": "Confidential"})
        assert "confidential" not in "".join(traceback.format_exception(raised.value, limit=0)).lower()


def test_values_come_back_as_json(shop):
    columns = {"x'fbff'": "+/8=", "9e999": "Infinity", "1.5": 1.5}
    if shop.engine.name == "postgresql":
        columns = {
            "'\\xfbff'::bytea": "+/8=",
            "'NaN'::float": "NaN",
            "19.90": "19.90",
            "ARRAY[date '2031-01-05']": ["2031-01-05"],
            "timestamptz '2031-01-05 12:30+01'": "2031-01-05T11:30:00+00:00",
            "interval '90 minutes'": "PT1H30M",
            "jsonb_build_object('a', true)": {"a": True},
            f"'{'0' * 32}'::uuid": "00000000-0000-0000-0000-000000000000",
        }
    statement = "SELECT " + ", ".join(f"{column} AS c{n}" for n, column in enumerate(columns))
    for effect in ("read", "keyed", "keyed"):  # the last one is read from the table of keys
        assert list(shop.call(statement, effect=effect)["rows"][0].values()) == list(columns.values())


@only_postgres
def test_a_refused_login_and_a_missing_server_had_no_effect(shop, postgres):
    with pytest.raises(planward.Unauthorized, match=r'for user "\*\*\*"'):
        shop.call(TAKE, url=shop.url.replace(PASSWORD, "owner"))
    with socket.socket() as closed, pytest.raises(planward.Unavailable, match="refused"):
        closed.bind(("127.0.0.1", 0))
        shop.call(TAKE, url=shop.url.replace(f":{postgres.port}/", f":{closed.getsockname()[1]}/"))


@only_postgres
def test_a_role_that_cannot_create_tables_uses_the_one_on_the_page(shop):
    schema, url = shop.sql("SELECT current_schema"), shop.url.replace("owner", "clerk")
    shop.sql(f"CREATE USER clerk PASSWORD '{PASSWORD}'", f"GRANT USAGE ON SCHEMA {schema} TO clerk")
    with pytest.raises(planward.Unauthorized, match="permission denied"):
        shop.call(TAKE, url=url)
    shop.sql(blocks_of("sql.md", "sql")[0], "GRANT SELECT, INSERT, UPDATE ON planward_keys, stock TO clerk")
    assert shop.call(TAKE, url=url) == TAKEN


@only_postgres
@pytest.mark.parametrize(
    ("marker", "delivered", "kind", "lamps"),
    [
        (b"UPDATE stock", True, planward.Unavailable, 5),
        (b"COMMIT\0", False, CommitError, 5),
        (b"COMMIT\0", True, CommitError, 4),
    ],
)
def test_only_a_connection_lost_at_commit_is_unknown(shop, postgres, marker, delivered, kind, lamps):
    with severing(postgres.port, marker, delivered=delivered) as port, pytest.raises(kind):
        shop.call(TAKE, url=shop.url.replace(f":{postgres.port}/", f":{port}/"))
    assert shop.lamps() == lamps
    assert (shop.call(TAKE), shop.lamps()) == (TAKEN, 4)


@pytest.mark.services
@only_postgres
def test_no_url_turns_the_transaction_off(shop):
    with pytest.raises(planward.Rejected, match="Nothing was changed"):
        shop.call(TAKE, expect_rows=2, url=f"{shop.url}&autocommit=false")
    assert shop.lamps() == 5


def test_an_output_that_the_worker_would_refuse_is_not_committed(shop):
    [tool, _] = Database.model_validate({"url": shop.url, "tools": {"it": {"statement": f"{TAKE}, :pad AS p"}}}).tools(
        "s"
    )
    ctx = planward.ToolContext(plan_id="p", step_id="s", attempt=1, idempotency_key="k", max_output_bytes=1000)
    with pytest.raises(planward.Rejected, match="over 1,000 bytes"):
        tool.call({"pad": "x" * 980}, ctx)
    assert (tool.call({"pad": "x" * 900}, ctx)["count"], shop.lamps()) == (1, 4)


def test_the_pages_statement_prunes_only_old_keys(shop):
    first, second = shop.call(TAKE, key="old"), shop.call(TAKE)
    shop.sql("UPDATE planward_keys SET recorded_at = '2020-01-01 00:00:00' WHERE key = 'old'")
    prune = blocks_of("sql.md", "sql")[1].split(";")[shop.engine.name == "sqlite"]
    assert shop.call(prune, key="pruning")["count"] == 1
    assert (shop.recorded(), shop.call(TAKE, key="old") == first) == (second, False)


def test_a_worker_killed_after_the_databases_commit_needs_no_person(site, postgres):
    shops = {"lite": Shop(f"sqlite:///{site.folder}/shop.db"), "pg": Shop(postgres.new_schema())}
    sql = {name: {"url": shop.url, "tools": {"take": {"statement": TAKE}}} for name, shop in shops.items()}
    client = site.start(workers=0, lease="1s", sql=sql)
    plans = {
        site.submit({"step_id": "take", "tool": f"{name}.take", "retry": retry}): settled_by
        for name in shops
        for retry, settled_by in ((2, "call"), (0, "lookup"))
    }
    doomed = site.add_worker("--concurrency", "4", env={"FAULT": "SIGKILL:after_call:take:4"})
    assert doomed.wait(60) == -signal.SIGKILL
    assert [shop.lamps() for shop in shops.values()] == [3, 3]

    site.add_worker()
    ended = [client.wait(plan_id, timeout=60) for plan_id in plans]
    assert [plan.status for plan in ended] == ["success"] * 4
    assert sorted(plan.steps["take"].output["rows"][0]["units"] for plan in ended) == [3, 3, 4, 4]
    assert {plan_id: client.events(plan_id)[-1].purpose for plan_id in plans} == plans
    assert [shop.lamps() for shop in shops.values()] == [3, 3]


def test_the_recipe_works_as_written(site):
    printed = follow_recipe(site, *blocks_of("sql.md", "yaml"), *blocks_of("sql.md", "sh"))
    assert "Plan order-1042: success" in printed
    assert '"left": 3' in printed
