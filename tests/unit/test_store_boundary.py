"""Only `store/redis/` sends Redis commands. import-linter checks the imports, and this the use of a connection."""

import ast
from pathlib import Path

import planward
from planward.store.redis.connection import Connection

PACKAGE = Path(planward.__file__).parent
# The last two are below the store, so they cannot have a connection, and have an `execute` of their own.
EXEMPT = {PACKAGE / "store" / "redis", PACKAGE / "contracts", PACKAGE / "tools"}
IN_SQL = {PACKAGE / "store" / "archive" / name for name in ("database.py", "plans.py")}  # with SQLAlchemy's `execute`
IN_SQL |= {PACKAGE / "pending" / "relay.py", PACKAGE / "sqlalchemy.py"}
SENDS_NO_RAW_COMMAND = {
    "address",
    "channel",
    "close",
    "estimate_time",
    "now",
    "ping",
    "prefixed",
    "seconds_of",
    "skew",
    "with_retry",
}
RAW = {name for name in dir(Connection("redis://127.0.0.1", 0)) if not name.startswith("_")} - SENDS_NO_RAW_COMMAND


def raw_uses(source):
    return [node.attr for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute) and node.attr in RAW]


def test_no_other_package_sends_a_raw_command():
    outside = [path for path in PACKAGE.rglob("*.py") if EXEMPT.isdisjoint(path.parents) and path not in IN_SQL]
    assert PACKAGE / "service" / "base.py" in outside
    assert {str(path): uses for path in outside if (uses := raw_uses(path.read_text()))} == {}


def test_a_raw_command_is_noticed_under_any_name():
    assert raw_uses("send = self._store.execute") == ["execute"]
    assert raw_uses("journals.redis.flushall()") == ["redis"]
