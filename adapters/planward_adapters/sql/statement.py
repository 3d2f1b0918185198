"""One declared statement: what it may be, running it, and its result as JSON."""

import math
import re
from datetime import date, time
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import Field, StrictInt, field_validator, model_validator
from sqlalchemy import CursorResult

import planward
from planward_adapters.sql.arguments import as_declared
from planward_adapters.sql.binding import Binding, to_base64, to_json
from planward_adapters.sql.syntax import PARAMETER, QUOTED
from planward_adapters.sql.transactions import Transaction

OUTPUT = {
    "type": "object",
    "properties": {"count": {"type": "integer"}, "rows": {"type": "array"}},
    "required": ["count", "rows"],
}
_AROUND_THE_ROWS = 40  # bytes of an output

# None of these can end the transaction that it runs in.
_VERBS = ("SELECT", "INSERT", "UPDATE", "DELETE", "WITH", "MERGE", "REPLACE", "CALL")


class Statement(planward.Options):
    statement: str
    input: dict[str, Any] | None = None
    expect_rows: Annotated[StrictInt, Field(ge=0)] | None = None
    version: str | StrictInt = "1"
    description: str = ""

    @field_validator("statement")
    @classmethod
    def _is_one_statement(cls, sql: str) -> str:
        code = QUOTED.sub(" ", sql)
        if _verb(sql) not in _VERBS:
            raise ValueError(f"It must start with one of {', '.join(_VERBS)}.")
        if ";" in code.rstrip().removesuffix(";"):
            raise ValueError("A tool is one statement, and this has several.")
        if re.search(r"\$\{(?!env\.)", sql):
            raise ValueError("Nothing is pasted into a statement. Write :name to bind the argument `name`.")
        if re.search(r"(?<![:\w\\]):\w+::", code):
            raise ValueError("A parameter cannot be followed by ::. Write CAST(:name AS type).")
        if PARAMETER.findall(code) != PARAMETER.findall(sql):
            raise ValueError(r"A :name in quotes or a comment cannot be bound. Move it out, or write its colon as \:.")
        return sql

    @model_validator(mode="after")
    def _describes_its_parameters(self) -> Self:
        described = self.input_schema().get("properties")
        for name in self.parameters:
            if not isinstance(described, dict) or name not in described:
                raise ValueError(f'The statement has :{name}, and input.properties has no "{name}".')
        return self

    @property
    def parameters(self) -> list[str]:
        return list(dict.fromkeys(PARAMETER.findall(self.statement)))

    @property
    def is_select(self) -> bool:
        return _verb(self.statement) == "SELECT"

    def input_schema(self) -> dict[str, Any]:
        implied = {"properties": {name: {} for name in self.parameters}, "required": self.parameters}
        return {"type": "object", **(implied if self.input is None else self.input)}

    def values(self, args: dict[str, Any], *, legacy: bool) -> dict[str, Any]:
        schema = self.input_schema()
        return {name: args.get(name) if legacy else as_declared(name, args, schema) for name in self.parameters}

    def run(self, transaction: Transaction, values: dict[str, Any], max_bytes: int, *, legacy: bool) -> dict[str, Any]:
        """An output over `max_bytes` is refused here, since the worker would do that only after the commit."""
        bound = Binding(self.statement, values, transaction, legacy=legacy)
        # Streamed where it can be, so that a huge result is refused before it fills the memory.
        with transaction.execute(bound.sql, bound.values, stream=transaction.read_only and self.is_select) as result:
            rows = _rows(result, transaction, max_bytes) if result.returns_rows else []
            count = len(rows) if result.returns_rows else transaction.backend.changed(result)
        if self.expect_rows not in (None, count):
            # Never for a write: from a repeated undo, `not_found` would be taken to mean that it is done.
            kind = planward.NotFound if transaction.read_only and not count else planward.Rejected
            raise kind(f"The row count was {count}, and expect_rows is {self.expect_rows}. Nothing was changed.")
        return {"count": count, "rows": rows}


def _verb(sql: str) -> str:
    first = re.search(r"\w+", QUOTED.sub(" ", sql))
    return first[0].upper() if first else ""


def _rows(result: CursorResult[Any], transaction: Transaction, max_bytes: int) -> list[dict[str, Any]]:
    names, rows, size = list(result.keys()), [], _AROUND_THE_ROWS
    if len(set(names)) < len(names):
        raise planward.Rejected("Two columns of the result have one name. Rename one with AS.")
    for row in result:
        transaction.time_left()
        rows.append(dict(zip(names, map(_as_json, row), strict=True)))
        size += len(to_json(rows[-1]).encode()) + 1
        if size > max_bytes:
            raise planward.Rejected(f"The result has over {max_bytes:,} bytes. Return fewer rows or columns.")
    return rows


def _as_json(value: Any) -> Any:
    match value:
        case float() if not math.isfinite(value):
            return str(Decimal(value))
        case None | int() | float() | str():
            return value
        case list() | tuple():
            return [_as_json(item) for item in value]
        case dict():
            return {key: _as_json(item) for key, item in value.items()}
        case Decimal():
            return f"{value:f}"
        case bytes():
            return to_base64(value)
        case date() | time():
            return value.isoformat()
        case _:
            return str(value)
