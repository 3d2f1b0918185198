"""One database's settings, and the tools that they make."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

from pydantic import Field, TypeAdapter, ValidationInfo, field_validator
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

import planward
from planward.extras import how_to_add
from planward_adapters.settings import is_unset
from planward_adapters.sql import ledger
from planward_adapters.sql.backends import Postgres, Sqlite
from planward_adapters.sql.statement import OUTPUT, Statement
from planward_adapters.sql.transactions import Transactions

_LOOKUP = "recorded"
_POSTGRES = {"postgres", "postgresql", "postgresql+psycopg"}


class Database(planward.Adapter):
    url: str = Field(repr=False)
    statements: dict[str, Statement] = Field(alias="tools")

    @field_validator("url")
    @classmethod
    def _names_a_database(cls, text: str, info: ValidationInfo) -> str:
        if is_unset(text):
            return text
        try:
            url = make_url(text.strip())
        except (ArgumentError, ValueError):  # their messages may quote the password
            raise ValueError("Write a URL like sqlite:///shop.db or postgresql://user:password@host/shop.") from None
        if url.drivername == "sqlite":
            if url.database in (None, "", ":memory:") or url != URL.create("sqlite", database=url.database):
                raise ValueError("Name a file and nothing else, like sqlite:///shop.db.")
            path = TypeAdapter(planward.ConfigPath).validate_python(url.database, context=info.context)
            return f"sqlite:///{path}"
        if url.drivername not in _POSTGRES:
            raise ValueError("It must start with sqlite:// or postgresql://.")
        if text.count("@") > 1:  # the rest of the password would be looked up as a host, and quoted as one
            raise ValueError("Write an @ in the user or the password as %40.")
        if not find_spec("psycopg"):
            raise ValueError(f"It needs the package psycopg. {how_to_add('psycopg')}")
        return text.strip()

    @field_validator("statements")
    @classmethod
    def _leave_the_lookup_its_name(cls, statements: dict[str, Statement]) -> dict[str, Statement]:
        if _LOOKUP in statements:
            raise ValueError(f'"{_LOOKUP}" is the name of the built-in lookup. Choose another.')
        return statements

    def tools(self, service: str) -> Iterator[planward.Tool]:
        path = self.url.removeprefix("sqlite:///")
        transactions = Transactions(Postgres(self.url) if path == self.url else Sqlite(path))
        lookup = f"{service}.{_LOOKUP}"
        for name, statement in self.statements.items():
            yield planward.Tool(
                f"{service}.{name}",
                partial(_call, transactions, f"{service}.{name}", statement),
                input=statement.input_schema(),
                output=OUTPUT,
                version=str(statement.version),
                description=statement.description or " ".join(statement.statement.split()),
                effect="read" if statement.is_select else "keyed",
                # A SELECT has these too, since the configuration may make a write of it.
                key_ttl="3650d",
                lookup={"tool": lookup, "args": {"key": "${key}"}, "settle": "2s"},
            )
        yield planward.Tool(
            lookup,
            partial(_look_up, transactions),
            input={"properties": {"key": {"type": "string"}}, "required": ["key"]},
            output=OUTPUT,
            description="The output of the write that was committed with this key.",
            effect="read",
        )


def _call(
    transactions: Transactions, tool: str, statement: Statement, args: dict[str, Any], ctx: planward.ToolContext
) -> Any:
    reads = ctx.effect == "read"
    legacy = ctx.legacy and not reads
    values = statement.values(args, legacy=legacy)
    if ctx.purpose == "lookup":
        transactions.reconnect()
    with transactions.begin(ctx.remaining, values, read_only=reads) as transaction:
        if reads:
            return statement.run(transaction, values, ctx.max_output_bytes, legacy=legacy)
        if (earlier := ledger.claim(transaction, ctx.idempotency_key, tool)) is not None:
            return earlier
        output = statement.run(transaction, values, ctx.max_output_bytes, legacy=legacy)
        ledger.record(transaction, ctx.idempotency_key, output)
        transaction.commit()
        return output


def _look_up(transactions: Transactions, args: dict[str, Any], ctx: planward.ToolContext) -> Any:
    transactions.reconnect()
    # A SELECT would miss a write whose COMMIT is still on its way. A claim waits for it, and is then rolled back.
    with transactions.begin(ctx.remaining, {}, read_only=False) as transaction:
        if (output := ledger.claim(transaction, args["key"], _LOOKUP)) is None:
            raise planward.NotFound("No write was committed with this key.")
        return output
