"""One declared statement: what it may be, how arguments are bound to it, and its result as JSON."""

import base64
import json
import math
import re
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import Field, StrictInt, field_validator, model_validator
from pydantic_core import to_jsonable_python
from sqlalchemy import CursorResult

import planward
from planward_adapters.sql.transactions import Transaction

OUTPUT = {
    "type": "object",
    "properties": {"count": {"type": "integer"}, "rows": {"type": "array"}},
    "required": ["count", "rows"],
}
_AROUND_THE_ROWS = 40  # bytes of an output

# None of these can end the transaction that it runs in.
_VERBS = ("SELECT", "INSERT", "UPDATE", "DELETE", "WITH", "MERGE", "REPLACE", "CALL")
_QUOTED = re.compile(r"""\b[Ee]'(?:\\.|[^'\\])*'|'[^']*'|"[^"]*"|(\$\w*\$).*?\1|--[^\n]*|/\*.*?\*/""", re.DOTALL)
_PARAMETER = re.compile(r"(?<![:\w\\]):(\w+)(?![:\w])")  # as SQLAlchemy finds them, which is in quotes too


class Statement(planward.Options):
    statement: str
    input: dict[str, Any] | None = None
    expect_rows: Annotated[StrictInt, Field(ge=0)] | None = None
    version: str | StrictInt = "1"
    description: str = ""

    @field_validator("statement")
    @classmethod
    def _is_one_statement(cls, sql: str) -> str:
        code = _QUOTED.sub(" ", sql)
        if _verb(sql) not in _VERBS:
            raise ValueError(f"It must start with one of {', '.join(_VERBS)}.")
        if ";" in code.rstrip().removesuffix(";"):
            raise ValueError("A tool is one statement, and this has several.")
        if re.search(r"\$\{(?!env\.)", sql):
            raise ValueError("Nothing is pasted into a statement. Write :name to bind the argument `name`.")
        if re.search(r"(?<![:\w\\]):\w+::", code):
            raise ValueError("A parameter cannot be followed by ::. Write CAST(:name AS type).")
        if _PARAMETER.findall(code) != _PARAMETER.findall(sql):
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
        return list(dict.fromkeys(_PARAMETER.findall(self.statement)))

    @property
    def is_select(self) -> bool:
        return _verb(self.statement) == "SELECT"

    def input_schema(self) -> dict[str, Any]:
        implied = {"properties": {name: {} for name in self.parameters}, "required": self.parameters}
        return {"type": "object", **(implied if self.input is None else self.input)}

    def bind(self, args: dict[str, Any]) -> dict[str, Any]:
        values = {name: args.get(name) for name in self.parameters}
        return {name: _encode(value) if isinstance(value, list | dict) else value for name, value in values.items()}

    def run(self, transaction: Transaction, values: dict[str, Any], max_bytes: int) -> dict[str, Any]:
        """An output over `max_bytes` is refused here, since the worker would do that only after the commit."""
        # Streamed where it can be, so that a huge result is refused before it fills the memory.
        with transaction.execute(self.statement, values, stream=transaction.read_only and self.is_select) as result:
            rows = _rows(result, transaction, max_bytes) if result.returns_rows else []
            count = len(rows) if result.returns_rows else transaction.backend.changed(result)
        if self.expect_rows not in (None, count):
            # Never for a write: from a repeated undo, `not_found` would be taken to mean that it is done.
            kind = planward.NotFound if transaction.read_only and not count else planward.Rejected
            raise kind(f"The row count was {count}, and expect_rows is {self.expect_rows}. Nothing was changed.")
        return {"count": count, "rows": rows}


def _verb(sql: str) -> str:
    first = re.search(r"\w+", _QUOTED.sub(" ", sql))
    return first[0].upper() if first else ""


def _encode(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _rows(result: CursorResult[Any], transaction: Transaction, max_bytes: int) -> list[dict[str, Any]]:
    names, rows, size = list(result.keys()), [], _AROUND_THE_ROWS
    if len(set(names)) < len(names):
        raise planward.Rejected("Two columns of the result have one name. Rename one with AS.")
    for row in result:
        transaction.time_left()
        rows.append(dict(zip(names, map(_as_json, row), strict=True)))
        size += len(_encode(rows[-1]).encode()) + 1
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
            return base64.b64encode(value).decode()
        case date() | time():
            return value.isoformat()
        case timedelta():
            return to_jsonable_python(value)
        case _:
            return str(value)
