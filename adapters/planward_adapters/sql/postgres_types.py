"""PostgreSQL's types: which one each parameter has, and reading those that Python's own cannot hold."""

import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg.abc import AdaptContext, Buffer
from psycopg.adapt import Loader, PyFormat, Transformer
from psycopg.generators import execute
from psycopg.pq.abc import PGresult
from psycopg.types.json import set_json_loads
from psycopg.types.string import TextLoader
from sqlalchemy import text
from sqlalchemy.dialects.postgresql.base import PGDialect

import planward
from planward.payloads import parse_reply

if TYPE_CHECKING:
    from planward_adapters.sql.transactions import Transaction

# A domain has the category and the output function of the type that it is based on.
_KINDS = """SELECT given.oid, CASE
    WHEN item.typcategory = 'S' THEN 'text'
    WHEN item.typoutput IN ('json_out'::regproc, 'jsonb_out'::regproc) THEN 'json'
    WHEN item.typoutput = 'byteaout'::regproc THEN 'bytes'
    ELSE 'other' END || CASE WHEN given.typcategory = 'A' THEN '[]' ELSE '' END AS kind
  FROM pg_type given
  JOIN pg_type base ON base.oid = coalesce(nullif(given.typbasetype, 0), given.oid)
  JOIN pg_type item ON item.oid = coalesce(nullif(base.typelem, 0), base.oid)
  WHERE given.oid = ANY(CAST(:oids AS oid[]))"""
_INTERVAL = re.compile(
    r"(?:([-+]?\d+) years? ?)?(?:([-+]?\d+) mons? ?)?(?:([-+]?\d+) days? ?)?(?:([-+]?)(\d+):(\d+):([\d.]+))?"
)


def parameter_types(
    transaction: "Transaction", sql: str, values: Mapping[str, Any], unknown: Collection[str]
) -> dict[str, str]:
    """What the server infers for each unknown parameter: text, json, bytes or other, with [] for an array of those."""
    driver = transaction.connection.connection.driver_connection
    assert isinstance(driver, psycopg.Connection)
    compiled = text(sql).compile(dialect=PGDialect(paramstyle="numeric_dollar"))  # type: ignore[no-untyped-call]
    names, dumper = compiled.positiontup or [], Transformer(driver).get_dumper
    given = [0 if name in unknown else dumper(values[name], PyFormat.AUTO).oid for name in names]
    transaction.backend.limit(transaction.connection, transaction.time_left())
    driver.pgconn.send_prepare(b"", compiled.string.encode(driver.info.encoding), given)
    _answer(driver)
    driver.pgconn.send_describe_prepared(b"")
    described = _answer(driver)
    oids = [described.param_type(position) for position in range(len(names))]
    kinds = {row.oid: row.kind for row in transaction.execute(_KINDS, {"oids": oids})}
    return {name: kinds[oid] for name, oid in zip(names, oids, strict=True)}


def _answer(driver: psycopg.Connection[Any]) -> PGresult:
    result: PGresult = driver.wait(execute(driver.pgconn))[0]
    if result.status == psycopg.pq.ExecStatus.FATAL_ERROR:
        raise psycopg.errors.error_from_result(result, driver.info.encoding)
    return result


def read_exactly(driver: psycopg.Connection[Any]) -> None:
    set_json_loads(_json, driver)
    driver.adapters.register_loader("interval", _Interval)
    for name in ("date", "time", "timetz", "timestamp", "timestamptz"):
        driver.adapters.register_loader(name, _Moment)
    for info in driver.adapters.types:
        if info.name.endswith("range"):
            driver.adapters.register_loader(info.oid, TextLoader)


def _json(written: str | bytes) -> Any:
    try:
        return parse_reply(written)
    except ValueError as error:
        raise planward.Rejected(f"A JSON column cannot be read, so cast it to text: {error}") from None


class _Moment(Loader):
    """Keeps the server's text for what Python has no value for: infinity, years BC or past 9999, and 24:00."""

    def __init__(self, oid: int, context: AdaptContext | None = None) -> None:
        super().__init__(oid, context)
        usual = psycopg.adapters.get_loader(oid, self.format)
        assert usual
        self._usual = usual(oid, context)

    def load(self, data: Buffer) -> Any:
        try:
            return self._usual.load(data)
        except psycopg.DataError:
            return bytes(data).decode()


class _Interval(Loader):
    """As ISO 8601. A timedelta would turn a month into 30 days."""

    def load(self, data: Buffer) -> str:
        if not (found := _INTERVAL.fullmatch(written := bytes(data).decode())):
            return written  # infinity, or the server has another IntervalStyle
        years, months, days, sign, *clock = found.groups("")
        date = _with_units([years, months, days], "YMD")
        time = _with_units([sign + part for part in clock], "HMS")
        iso = f"P{date}T{time}".removesuffix("T") if date or time else "PT0S"
        return iso if re.search(r"[A-Z]\d", iso) else f"-{iso.replace('-', '')}"


def _with_units(amounts: list[str], units: str) -> str:
    plain = (re.sub(r"^\+?(-?)0*(?=\d)", r"\1", amount) for amount in amounts)
    return "".join(amount + unit for amount, unit in zip(plain, units, strict=True) if amount.strip("-+0"))
