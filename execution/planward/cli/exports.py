"""What `planward audit` writes: a row for each call and each decision, as a table, JSON Lines or CSV."""

import csv
import io
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from planward.cli.terminal import brief, clock, emit, plain, say, table
from planward.contracts.record import Decision
from planward.contracts.values import Json
from planward.machine import events as e
from planward.machine import projections
from planward.machine.decisions import decisions_in
from planward.service import Service
from planward.store.reading import Reader

# What a spreadsheet would run, or turn into a number, a date or a truth value. And the apostrophe that prevents that.
_NOT_TEXT = re.compile(
    r"""\s*[-=+@'\uff0b\uff0d\uff1d\uff20]
    | \s*(true|false)\s*$
    | (?=.*\d)([-+\d\s.,:/%$€£¥()e]|[ap]m|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}+)++$""",
    re.IGNORECASE | re.VERBOSE,
)


class Row(NamedTuple):
    """A call's `action` is its purpose, and it is `by` the plan's principal."""

    timestamp: datetime
    plan_id: str
    correlation_id: str | None = None
    tenant: str | None = None
    kind: str = "decision"
    step_id: str | None = None
    action: str | None = None
    by: str | None = None
    tool: str | None = None
    outcome: str | None = None
    args: Json = None
    output: Json = None
    answer: Json = None
    note: str | None = None


def rows_of(service: Service, plan_id: str, submitted: int | None = None) -> list[Row]:
    """Oldest first. Of a plan that was erased, or has expired with no archive, only the decisions are left."""
    if service.stored.gone(plan_id, submitted):
        return [
            Row(plan_id=plan_id, **one.model_dump(include={*Row._fields}))
            for one in service.record.decisions(plan_id, submitted)
        ]
    reader = service.stored.reader(plan_id, submitted)
    journal = [(reader.at, event) for event in reader.news()]
    decisions = [one.model_dump(include={*Row._fields}) for one in decisions_in(journal, reader.value)]
    plan, mask = reader.state.plan, service.mask(plan_id, (), submitted)
    rows = []
    for fields in sorted([*decisions, *_calls(reader, journal)], key=lambda fields: fields["timestamp"]):
        fields |= {name: mask(fields.get(name)) for name in Decision.DATA}
        rows.append(Row(plan_id=plan_id, correlation_id=plan.correlation_id, tenant=plan.tenant, **fields))
    return rows


def _calls(reader: Reader, journal: Iterable[tuple[float, e.Event]]) -> Iterator[dict[str, Json]]:
    """Each at the time that it was made, with the last that was heard of it."""
    calls: dict[str, tuple[float, e.Returned]] = {}
    for at, event in journal:
        if isinstance(event, e.Intended):
            calls[event.intent.token] = at, e.Returned(event.job, event.intent, "running")
        elif isinstance(event, e.Returned):
            calls[event.intent.token] = calls.get(event.intent.token, (at,))[0], event
        elif isinstance(event, e.ReturnedLate) and event.token in calls:
            began, call = calls[event.token]
            calls[event.token] = began, e.Returned(call.job, call.intent, f"{call.outcome}, then {event.outcome}")
    for at, call in calls.values():
        told = projections.execution_event(reader.state, call, at)
        about = {"kind": "call", "action": told.purpose, "by": reader.state.principal}
        # A request to an agent's model is its whole conversation, and changes nothing.
        args = None if told.tool.startswith("model:") else reader.value(call.intent.args)
        yield told.model_dump(include={*Row._fields} - {"plan_id"}) | about | {"args": args}


def as_a_table(rows: list[Row]) -> None:
    if not rows:
        return
    say("  ".join(filter(None, (f"Plan {rows[0].plan_id}", rows[0].correlation_id, rows[0].tenant))))
    cells = []
    for row in rows:
        data = (brief(one) for one in (row.args, row.output, row.answer, row.note) if one is not None)
        what = f"{row.action} {row.tool}" if row.tool else row.action
        cells.append((clock(row.timestamp), row.step_id, what, row.by, row.outcome, "  ".join(data)))
    table(("TIME", "STEP", "WHAT", "BY", "OUTCOME", "DETAILS"), cells)
    say()


def as_json(rows: list[Row]) -> None:
    for row in rows:
        emit(row._asdict() | {"timestamp": _iso(row.timestamp)})


def csv_writer() -> Callable[[list[Row]], None]:
    """Writes the header at once."""

    def write(lines: Iterable[Iterable[str]]) -> None:
        csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL).writerows(lines)
        sys.stdout.buffer.write(text.getvalue().encode())  # UTF-8, whatever the terminal has
        sys.stdout.buffer.flush()

    write([Row._fields])
    return lambda rows: write([_iso(row.timestamp), *map(cell, row[1:])] for row in rows)


def cell(value: Json) -> str:
    """Line breaks stay, and other control characters are spelled out."""
    text = "" if value is None else "\n".join(map(plain, re.split(r"\r?\n", brief(value, None))))
    return f"'{text}" if _NOT_TEXT.match(text) else text


def _iso(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
