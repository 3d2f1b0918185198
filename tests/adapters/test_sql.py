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


def context(key, effect, timeout=30, **fields):
    timing = {"effect": effect, "deadline": time.monotonic() + timeout}
    return planward.ToolContext(plan_id="p", step_id="s", attempt=1, idempotency_key=key, **timing, **fields)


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
        legacy = fields.pop("legacy", False)
        settings = {"url": url or self.url, "tools": {"it": {"statement": statement, **fields}}}
        tool = list(Database.model_validate(settings).tools("shop"))[lookup]
        return tool.call(args or {}, context(key, effect or tool.policy.effect, timeout, legacy=legacy))

    def column(self, statement, args=None, **fields):
        return [value for row in self.call(statement, args, **fields)["rows"] for value in row.values()]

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
            "interval '1 year 1 month 400 days 0.5 seconds'": "P1Y1M400DT0.5S",
            "interval '-10 days -10 minutes'": "-P10DT10M",
            "interval '-1 month +36 hours'": "P-1MT36H",
            "interval '0'": "PT0S",
            "date 'infinity'": "infinity",
            "ARRAY[timestamptz '-infinity']": ["-infinity"],
            "timestamp '12000-01-01'": "12000-01-01 00:00:00",
            "time '24:00'": "24:00:00",
            "'NaN'::numeric": "NaN",
            "1e30": str(10**30),
            "9007199254740993": 9007199254740993,
            "ARRAY[int4range(1, NULL)]": ["[1,)"],
            "daterange('2031-01-05', 'infinity')": "[2031-01-05,infinity)",
            "'[0.1234567890123456789, 1.5]'::jsonb": ["0.1234567890123456789", 1.5],
            "jsonb_build_object('a', true)": {"a": True},
            f"'{'0' * 32}'::uuid": "00000000-0000-0000-0000-000000000000",
        }
    statement = "SELECT " + ", ".join(f"{column} AS c{n}" for n, column in enumerate(columns))
    for effect in ("read", "keyed", "keyed"):  # the last one is read from the table of keys
        assert list(shop.call(statement, effect=effect)["rows"][0].values()) == list(columns.values())


def test_a_list_after_in_is_its_items(shop):
    for condition, skus, expected in [
        ("sku NOT IN (:skus)", ["lamp", "sofa"], ["desk"]),
        ("sku in :skus", ["lamp", "desk"], ["desk", "lamp"]),
        ("sku IN /* these */ ( -- only\n :skus )", ["lamp"], ["lamp"]),
        ("sku IN (:skus)", "lamp", ["lamp"]),
        ("sku IN :skus", [], []),
        ("sku NOT IN :skus", [], ["desk", "lamp"]),
        ("sku NOT IN (:skus, :skus)", [], ["desk", "lamp"]),
        ("sku NOT IN (:skus, 'desk', :skus)", [], ["lamp"]),
        ("sku IN ('desk', :skus)", ["lamp"], ["desk", "lamp"]),
        ("sku NOT IN :skus", None, []),
        (":skus IS NULL OR sku IN :skus", None, ["desk", "lamp"]),
        (":skus IS NULL OR sku IN :skus", ["lamp"], ["lamp"]),
        ("units IN :skus", [5.0, "6"], ["desk", "lamp"]),
    ]:
        assert shop.column(f"SELECT sku FROM stock WHERE {condition} ORDER BY sku", {"skus": skus}) == expected, (
            condition
        )


def test_a_list_or_an_object_is_never_compared_as_text(shop):
    for statement, value in [
        ("DELETE FROM stock WHERE sku <> :it", ["lamp"]),
        ("DELETE FROM stock WHERE lower(:it) <> sku", ["lamp"]),
        ("DELETE FROM stock WHERE sku NOT IN (SELECT :it)", ["lamp"]),
        ("DELETE FROM stock WHERE sku IS DISTINCT FROM :it" if shop.engine.name != "sqlite" else "SELECT 1 IS :it", []),
        ("DELETE FROM stock WHERE sku NOT IN (:it)", {"sku": "lamp"}),
        ("DELETE FROM stock WHERE sku NOT IN (:it)", [{"sku": "lamp"}]),
        ("DELETE FROM stock WHERE sku NOT IN (:it)", [["lamp"]]),
        ("DELETE FROM stock WHERE sku NOT IN (:it)", ["desk", None]),
        ("UPDATE stock SET units = units * :it", [1]),
        ("UPDATE stock SET units = CAST(:it AS integer)", [1]),
        ("UPDATE stock SET units = CASE WHEN sku <> :it THEN 0 ELSE 5 END", ["lamp"]),
    ]:
        with pytest.raises(planward.InvalidArgs):
            shop.call(statement, {"it": value})
    assert shop.lamps() == 5


def test_a_list_is_json_text_where_it_is_stored_or_read_as_json(shop):
    shop.sql("CREATE TABLE notes (body TEXT)")
    shop.call("INSERT INTO notes VALUES (:it)", {"it": {"a": [1]}})
    assert shop.column("SELECT body FROM notes WHERE body = CAST(:it AS text)", {"it": {"a": [1]}}) == ['{"a":[1]}']
    change = "UPDATE notes SET body = CASE WHEN body <> '' THEN coalesce(:it, body) END RETURNING body"
    assert shop.column(change, {"it": [2]}, key="change") == ["[2]"]
    each = "json_each" if shop.engine.name == "sqlite" else "jsonb_array_elements_text"
    both = f"SELECT sku FROM stock WHERE sku IN (SELECT value FROM {each}(:it)) AND sku IN :it"
    assert shop.column(both, {"it": ["lamp"]}) == ["lamp"]
    if shop.engine.name == "sqlite":
        nested = "SELECT json_object('a', :it) AS a WHERE :it ->> 0 = 1"
        assert shop.column(nested, {"it": [1]}) == ['{"a":[1]}']


@only_postgres
def test_a_list_is_an_array_for_an_array_parameter(shop):
    shop.sql("CREATE DOMAIN ids AS bigint[]", "CREATE TABLE things (tags text[], ids ids, docs jsonb[], doc jsonb)")
    row = {"tags": ['a,"b"\\', "NULL", None], "ids": [[2**53 + 1, 2.0]], "docs": [{"a": 1}, [2], "x"], "doc": [1, "a"]}
    assert shop.call("INSERT INTO things VALUES (:tags, :ids, :docs, :doc) RETURNING *", row)["rows"] == [row]
    twice = "INSERT INTO things (tags, doc) VALUES (:it, :it) RETURNING tags, doc"
    assert shop.column(twice, {"it": ["a"]}, key="twice") == [["a"], ["a"]]
    for statement, value, expected in [
        ("SELECT sku FROM stock WHERE sku = ANY(:it) AND sku LIKE '%' AND sku <> '\\:x'", ["lamp"], ["lamp"]),
        ("SELECT sku FROM stock WHERE sku = ANY(:it)", [], []),
        ("SELECT unnest(CAST(:it AS numeric[]))", ["19.90", 0.1], ["19.90", "0.1"]),
        ("SELECT doc FROM things WHERE doc @> :it", [1], [[1, "a"]]),
    ]:
        assert shop.column(statement, {"it": value}) == expected
    for value in (["desk", None], {}, [{}], [["desk"]]):
        with pytest.raises(planward.InvalidArgs):
            shop.call("DELETE FROM stock WHERE sku <> ALL(:it)", {"it": value}, key="refused")
    with pytest.raises(planward.InvalidArgs, match="too long for IN"):
        shop.call("SELECT 1 WHERE 1 IN :it", {"it": [1] * 2**16})


def test_arguments_mean_what_their_schema_declares(shop):
    shop.sql(f"CREATE TABLE things (n TEXT, data {'BLOB' if shop.engine.name == 'sqlite' else 'bytea'}, note TEXT)")
    fields = {"n": {"$ref": "#/$defs/n"}, "data": {"contentEncoding": "base64"}, "note": {"default": "none"}}
    schema = {"properties": fields, "$defs": {"n": {"type": ["integer", "null"]}}}
    add = "INSERT INTO things VALUES (:n, :data, :note) RETURNING n, data, length(data) AS size, note"
    assert shop.column(add, {"n": 3.0, "data": "+/8="}, input=schema) == ["3", "+/8=", 2, "none"]
    assert shop.column(add, {"note": None}, input=schema, key="null") == [None] * 4
    assert shop.column(add, {"data": "+/8="}, input=schema, key="old", legacy=True)[2:] == [4, None]
    with pytest.raises(planward.InvalidArgs, match="Base64"):
        shop.call(add, {"data": "?"}, input=schema, key="bad")
    if shop.engine.name == "postgresql":
        assert shop.column("SELECT decode(:data, 'base64')", {"data": "+/8="}, input=schema) == ["+/8="]


@pytest.mark.parametrize("shop", ["sqlite"], indirect=True)
def test_sqlite_compares_a_number_held_as_text_as_a_number(shop):
    for condition in [
        "units = :n",
        "units * 1 = :n",
        ":n < 6",
        "coalesce(units, 0) >= :n",
        "(SELECT sum(units) FROM stock WHERE sku = 'desk') = :n",
        "coalesce(units, 0) = :n",
        ":n BETWEEN coalesce(units, 0) AND ifnull(units, 9) ORDER BY 1",
        "CASE WHEN sku <> '' THEN units ELSE 0 END IN (:n)",
        "abs(units) IN (:n)",
        "(units + 0) BETWEEN :n AND :n",
        "'5.00' = :n AND '5' <> :n AND substr('5', 1) <> :n AND (SELECT '5' LIMIT 1) <> :n",
    ]:
        assert shop.column(f"SELECT count(*) FROM stock WHERE {condition}", {"n": "5.00"}) == [2], condition


@pytest.mark.parametrize("shop", ["sqlite"], indirect=True)
def test_sqlite_never_matches_text_with_other_text_as_a_number(shop):
    shop.sql("INSERT INTO stock VALUES ('1.10', 1), ('1.1', 1)")
    for condition in [
        "coalesce(sku, 0) = :a",
        ":a = ifnull(sku, 0)",
        "coalesce(sku, 0) IN :all",
        "coalesce(sku, 0) BETWEEN :a AND :a",
        "(coalesce(max(sku, 0), 0)) = :a",
        "CASE WHEN units > 0 THEN sku ELSE 0 END = :a",
        ":a = CASE WHEN sku NOT IN :none THEN sku ELSE 0 END",
        "(SELECT coalesce(sku, 0)) = :a",
        "sku = :a IS 1",
        "sku BETWEEN :a AND :a || 0",
        "sku BETWEEN :a AND 1.2 AND units = 1",
        "coalesce(sku, 0) LIKE :a",
    ]:
        args = {"a": "1.10", "all": ["1.10"], "none": []}
        assert shop.column(f"SELECT sku FROM stock WHERE {condition}", args) == ["1.10"], condition
    assert shop.column("DELETE FROM stock WHERE coalesce(sku, 0) = :a RETURNING sku", {"a": "1.10"}) == ["1.10"]


@only_postgres
def test_a_write_whose_result_cannot_be_read_is_rolled_back(shop):
    with pytest.raises(planward.Rejected, match="two values for one name"):
        shop.call(f"""{TAKE}, json_build_object('a', 1, 'a', 2)""")
    assert shop.lamps() == 5


@only_postgres
def test_a_write_rounds_no_decimal(shop):
    shop.sql("CREATE TABLE accounts AS SELECT 1234567890123456.78 AS balance")
    pay = "UPDATE accounts SET balance = balance - :amount RETURNING balance"
    assert shop.column(pay, {"amount": 0.1}) == ["1234567890123456.68"]
    assert shop.column(pay, {"amount": "0.000000000000000001"}, key="b") == ["1234567890123456.679999999999999999"]


def test_a_wrong_write_that_release_1_left_in_doubt_is_not_made(shop):
    prune, args = "DELETE FROM stock WHERE sku NOT IN (:keep)", {"keep": ["lamp"]}
    with pytest.raises(planward.InvalidArgs, match="was not committed"):
        shop.call(prune, args, legacy=True)
    assert shop.sql("SELECT count(*) FROM stock") == 2
    committed = shop.call(prune, {"keep": '["lamp"]'})  # as release 1 bound it
    assert shop.call(prune, args, legacy=True) == committed == {"count": 2, "rows": []}


def test_a_committed_write_whose_output_is_unreadable_is_not_said_to_have_had_no_effect(shop):
    shop.call(TAKE)
    for output in ("NULL", "'null'", "'{'"):
        shop.sql(f"UPDATE planward_keys SET output = {output}")
        with pytest.raises(CommitError, match="was committed"):
            shop.call(TAKE)
    assert shop.lamps() == 4


@only_postgres
def test_a_failover_leaves_no_write_or_lookup_on_the_old_connection(shop):
    demote = "SELECT set_config('default_transaction_read_only', 'on', false)"
    statements = {"take": TAKE, "demote": demote, "session": "SELECT pg_backend_pid()"}
    settings = {"url": shop.url, "tools": {name: {"statement": sql} for name, sql in statements.items()}}
    take, demote, session, recorded = Database.model_validate(settings).tools("shop")
    demote.call({}, context("a", "keyed"))
    with pytest.raises(planward.Unavailable, match="takes no writes"):
        take.call({}, context("b", "keyed"))
    assert take.call({}, context("b", "keyed")) == TAKEN
    demote.call({}, context("c", "keyed"))
    assert recorded.call({"key": "b"}, context("", "read")) == TAKEN
    first, second, third = (session.call({}, context("", "read", purpose=why)) for why in ("call", "call", "lookup"))
    assert first == second != third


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
    shop.sql(blocks_of("reference/sql.md", "sql")[0], "GRANT SELECT, INSERT, UPDATE ON planward_keys, stock TO clerk")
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
    prune = blocks_of("reference/sql.md", "sql")[1].split(";")[shop.engine.name == "sqlite"]
    assert shop.call(prune, key="pruning")["count"] == 1
    assert (shop.recorded(), shop.call(TAKE, key="old") == first) == (second, False)


@pytest.mark.slow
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


@pytest.mark.slow
def test_the_recipe_works_as_written(site):
    printed = follow_recipe(site, *blocks_of("reference/sql.md", "yaml"), *blocks_of("reference/sql.md", "sh"))
    assert "Plan order-1042: success" in printed
    assert '"left": 3' in printed


@only_postgres
def test_a_whole_float_is_stored_in_a_text_column_without_a_fraction(shop):
    statement = "INSERT INTO stock VALUES (:sku, 7 / :parts * 2) RETURNING sku, units"
    assert shop.column(statement, {"sku": 12345.0, "parts": 2.0}) == ["12345", 7]
