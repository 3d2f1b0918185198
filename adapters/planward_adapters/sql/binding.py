"""A statement and its arguments as the driver takes them. What a list becomes depends on where it stands."""

import base64
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import count
from typing import Any

import planward
from planward_adapters.sql.syntax import Use, tokens_of, uses_in
from planward_adapters.sql.transactions import Transaction

_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_BUILDS_JSON = re.compile(r"JSONB?_(ARRAY|OBJECT|SET|INSERT|REPLACE|GROUP_ARRAY|GROUP_OBJECT)")


class Binding:
    """`legacy` repeats a write of release 1, which bound every list as JSON text and changed no other value."""

    def __init__(self, sql: str, values: dict[str, Any], transaction: Transaction, *, legacy: bool) -> None:
        self._tokens, self._values = tokens_of(sql), dict(values)
        self._transaction, self._legacy = transaction, legacy
        self._on_postgres = transaction.connection.dialect.name == "postgresql"
        self._unused_names = (name for number in count() if (name := f"p{number}") not in values)
        self._unsettled: dict[str, list[Use]] = {}  # the parameters whose form depends on their type
        uses = uses_in(self._tokens)
        after_in = {use.name for use in uses if use.function == "IN"}
        for use in sorted(uses, key=lambda use: -len(use.levels)):  # innermost first, as `_as_number` copies brackets
            self._place(use, values[use.name], use.name in after_in)
        if self._unsettled:
            self._settle_on_postgres() if self._on_postgres else self._settle_on_sqlite()

    @property
    def sql(self) -> str:
        return self._text(slice(None))

    @property
    def values(self) -> dict[str, Any]:
        if not self._on_postgres or self._transaction.read_only or self._legacy:
            return self._values
        # With a float, PostgreSQL would compute `balance - :amount` in floats, and store 15 digits of the result.
        return {name: _as_decimal(item) if isinstance(item, float) else item for name, item in self._values.items()}

    def _text(self, span: slice) -> str:
        return "".join(token.before + token.text for token in self._tokens[span])

    def _place(self, use: Use, value: Any, is_also_after_in: bool) -> None:
        token = self._tokens[use.position]
        if isinstance(value, list) and use.function in ("IN", "ANY", "SOME", "ALL") and None in value:
            raise planward.InvalidArgs(f"{use.name} has a null, which SQL finds neither equal nor unequal to anything.")
        if use.is_null_test and (is_also_after_in or isinstance(value, list | dict)):
            token.text = "NULL" if value is None else "1"  # PostgreSQL could not tell the parameter's type from here
        elif isinstance(value, list) and use.function == "IN":
            self._refuse_if_legacy(use)
            token.text = ", ".join(self._refer(use, self._add(item)) for item in value)
            if not value:
                self._close_gap(use.position)
        else:
            token.text = self._refer(use, use.name)

    def _add(self, value: Any) -> str:
        self._values[name := next(self._unused_names)] = value
        return name

    def _refer(self, use: Use, name: str) -> str:
        value = self._values[name]
        if isinstance(value, list | dict) or (isinstance(value, bytes) and self._on_postgres):
            self._unsettled.setdefault(name, []).append(use)
        elif isinstance(value, str) and not self._on_postgres and _NUMBER.fullmatch(value) and not self._legacy:
            return self._as_number(use, name)
        return f":{name}"

    def _as_number(self, use: Use, name: str) -> str:
        """SQLite converts text for a numeric column, but beside any other number it takes text to be the greater."""
        if (spans := use.numeric_unless_text) is None:
            return f":{name}"
        number = f"CAST(:{name} AS NUMERIC)"
        # A bare CAST would convert text on the other side too, and '1.10' would match '1.1'.
        types = ", ".join(f"typeof({self._text(span)})" for span in spans)
        return f"CASE WHEN 'text' IN ({types}) THEN :{name} ELSE {number} END" if spans else number

    def _close_gap(self, position: int) -> None:
        """Keep the brackets after IN valid, now that an empty list has left nothing at this position."""
        *earlier, previous = (token for token in self._tokens[:position] if token.text)
        following = self._tokens[position + 1]
        if "," in (following.text, previous.text):
            (following if following.text == "," else previous).text = ""
        elif self._on_postgres:  # which has no IN ()
            previous.text = "('{}'"
            if earlier[-2].word == "NOT":
                earlier[-2].text, earlier[-1].text = " <>", "ALL"
            else:
                earlier[-1].text = " = ANY"

    def _settle_on_sqlite(self) -> None:
        for name, uses in self._unsettled.items():
            self._values[name] = self._as_json_text(name, uses)
            for use in uses:
                if _BUILDS_JSON.fullmatch(use.function):  # which would quote plain text as one string
                    self._refuse_if_legacy(use)
                    self._tokens[use.position].text = f"json(:{name})"

    def _settle_on_postgres(self) -> None:
        import psycopg  # an extra that SQLite does without

        from planward_adapters.sql.postgres_types import parameter_types

        try:
            with self._transaction.connection.begin_nested():
                types = parameter_types(self._transaction, self.sql, self.values, self._unsettled)
        except psycopg.ProgrammingError:  # a parameter has one type, and its uses may need several
            self._unsettled = dict(self._one_for_each_use())
            types = parameter_types(self._transaction, self.sql, self.values, self._unsettled)
        for name, uses in self._unsettled.items():
            value, kind = self._values[name], types[name]
            if isinstance(value, bytes):
                self._values[name] = value if kind == "bytes" else to_base64(value)
            elif kind.endswith("[]"):
                self._refuse_if_legacy(uses[0])
                if isinstance(value, dict):
                    raise planward.InvalidArgs(f"{uses[0].name} is an object, where the statement takes an array.")
                self._values[name] = [_element(item, kind.removesuffix("[]"), uses[0]) for item in value]
            else:  # any type but text parses it, as jsonb and vector do, or refuses it
                self._values[name] = self._as_json_text(name, uses) if kind == "text" else to_json(value)

    def _one_for_each_use(self) -> Iterator[tuple[str, list[Use]]]:
        for name, (first, *others) in self._unsettled.items():
            yield name, [first]
            for use in others:
                self._tokens[use.position].text = f":{(own := self._add(self._values[name]))}"
                yield own, [use]

    def _as_json_text(self, name: str, uses: list[Use]) -> str:
        for use in uses:
            if not use.takes_json_text:
                raise planward.InvalidArgs(
                    f"{use.name} has a list or an object where the statement takes one value. "
                    f"For a list's items write IN (:{use.name}), and for JSON text CAST(:{use.name} AS text)."
                )
        return to_json(self._values[name])

    def _refuse_if_legacy(self, use: Use) -> None:
        if self._legacy:
            raise planward.InvalidArgs(
                f"Release 1 sent {use.name} as one text, which was wrong, and that write was not committed. "
                "Send it as a new call."
            )


def _as_decimal(value: float) -> Decimal:
    """With no `.0`, which a text column would keep."""
    return Decimal(repr(value).removesuffix(".0"))


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=to_base64)


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _element(item: Any, kind: str, use: Use) -> Any:
    """As text, which PostgreSQL reads as the array's own type. The driver would guess one from the Python type."""
    match item:
        case None:
            return None
        case _ if kind == "json":
            return to_json(item)
        case list():
            if use.function in ("ANY", "SOME", "ALL"):  # these would flatten it
                raise planward.InvalidArgs(f"{use.name} has a list among its items, where each must be one value.")
            return [_element(inner, kind, use) for inner in item]
        case dict():
            raise planward.InvalidArgs(f"{use.name} has an object among its items, and the array is not of JSON.")
        case bytes():
            return rf"\x{item.hex()}" if kind == "bytes" else to_base64(item)
        case float() if item.is_integer():
            return str(int(Decimal(repr(item))))
        case _:
            return item if isinstance(item, str) else to_json(item)
