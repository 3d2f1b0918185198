import json
import sqlite3
from contextlib import closing

import pytest

import planward
from planward.settings import load_config


@pytest.fixture
def load(tmp_path):
    def load(url="sqlite:///shop.db", name="it", secrets=True, **tool):
        config = {"sql": {"shop": {"url": url, "tools": {name: {"statement": "SELECT 1 AS one", **tool}}}}}
        (tmp_path / "planward.yaml").write_text(json.dumps(config))
        return load_config(tmp_path / "planward.yaml", secrets=secrets).gate.registry

    return load


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"url": "me:hunter2@127.0.0.1"}, "url: Write a URL"),
        ({"url": "postgresql://me:hunter2/shop"}, "url: Write a URL"),
        ({"url": "postgresql://me:x@hunter2@127.0.0.1/shop"}, "url: Write an @"),
        ({"url": "mysql://me:hunter2@127.0.0.1/shop"}, "url: It must start with"),
        ({"url": "sqlite://"}, "url: Name a file"),
        ({"url": "sqlite:///shop.db?mode=memory"}, "url: Name a file"),
        ({"name": "recorded"}, 'tools: "recorded" is the name'),
        ({"statement": "/* SELECT */ COMMIT"}, "tools.it.statement: It must start"),
        ({"statement": "SELECT 1; COMMIT; DELETE FROM t"}, "tools.it.statement: A tool is one"),
        ({"statement": "SELECT ${args.column} FROM t"}, "tools.it.statement: Nothing is pasted"),
        ({"statement": "SELECT :day::date"}, "tools.it.statement: A parameter cannot"),
        ({"statement": "SELECT 1 WHERE a LIKE '%:part%'"}, "tools.it.statement: A :name in quotes"),
        ({"statement": "SELECT :a", "input": {"properties": {"b": {}}}}, "tools.it: The statement has :a"),
        ({"expect_rows": -1}, "tools.it.expect_rows: "),
    ],
)
def test_a_bad_declaration_is_refused_by_its_key(load, settings, complaint):
    with pytest.raises(planward.PlanwardError) as raised:
        load(**settings)
    assert f"planward.yaml: sql.shop.{complaint}" in str(raised.value)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("statement", "effect"),
    [
        ("-- it's a note\n select ';', '12:30', '\\:a', a::text, $$;$$ FROM t; ", "read"),
        ("WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone", "keyed"),
        ("INSERT INTO t SELECT 1", "keyed"),
    ],
)
def test_only_a_select_is_taken_for_a_read(load, statement, effect):
    assert load(statement=statement)["shop.it"].policy.effect == effect


def test_a_check_needs_no_url(load):
    assert load("${env.UNSET_SHOP_URL}", secrets=False)["shop.it"].policy.lookup.tool == "shop.recorded"


def test_a_file_is_found_beside_the_configuration_and_never_created(load, tmp_path):
    tool = load()["shop.it"].tool
    ctx = planward.ToolContext(plan_id="p", step_id="s", attempt=1, idempotency_key="k", effect="read")
    with pytest.raises(planward.Unavailable, match=r"shop\.db: unable to open"):
        tool.call({}, ctx)
    assert not (tmp_path / "shop.db").exists()
    with closing(sqlite3.connect(tmp_path / "shop.db")):
        assert tool.call({}, ctx) == {"count": 1, "rows": [{"one": 1}]}
