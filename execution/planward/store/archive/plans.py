"""The archive's plans, in SQL: keeping, finding and erasing them."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, Connection, FromClause, Row, and_, delete, func, insert, literal, select, tuple_

from planward.contracts.record import Decision, PlanFilter, PlanSummary, as_text, caseless, searched_in
from planward.store.archive.copies import CASE, JOURNAL, Copy, PendingErasure
from planward.store.archive.database import Database
from planward.store.archive.tables import AnyText, plans, terms, texts

_AT_ONCE = 500  # rows or names in one statement
_PAGE = 100
_COMMON = 1000  # plans that have a term. Past this, it is not worth knowing how many.
_DECISIONS = TypeAdapter(list[Decision])
_KEPT_AS_IS = ("submitted", "changed", "length", "principal", "predecessor", "successor", "erased_by")

Key = tuple[int, str]  # when a plan was submitted, and its id


class Plans(Database):
    def keep(self, copies: Iterable[Copy]) -> None:
        """A copy that comes late replaces neither a newer one nor an erasure."""
        with self.writing() as connection:
            fresh = []
            for copy in copies:
                if not (old := _find(connection, copy.plan_id, copy.submitted)):
                    fresh.append(copy)
                elif not old.erased_by and (copy.changed > old.changed or _extends(connection, copy)):
                    _delete(connection, [(copy.submitted, copy.plan_id)])
                    fresh.append(copy)
            _insert(connection, fresh)

    def erase(self, erasures: Iterable[PendingErasure]) -> bool:
        """Returns whether anything changed."""
        with self.writing() as connection:
            return any([_erase(connection, erasure) for erasure in erasures])  # noqa: C419, since each must run

    def expire(self, before: int) -> int:
        """Delete some of the plans that last changed before that time. Returns how many."""
        due = select(plans.c.submitted, plans.c.plan_id).where(plans.c.changed < before).limit(_PAGE)
        with self.reading() as connection:
            if not connection.execute(due).first():
                return 0
        with self.writing() as connection:
            _delete(connection, keys := [(row.submitted, row.plan_id) for row in connection.execute(due)])
        return len(keys)

    def find(self, plan_id: str, submitted: int | None = None) -> Copy | None:
        """Without its texts. By default it is the latest plan with that id."""
        with self.reading() as connection:
            return _find(connection, plan_id, submitted)

    def texts(self, key: Key, names: Sequence[str] | None = None) -> dict[str, str]:
        """By default all."""
        query = select(texts.c.name, texts.c.text).where(_is(texts, *key))
        batches = (names[at : at + _AT_ONCE] for at in range(0, len(names), _AT_ONCE)) if names else ()
        queries = [query] if names is None else [query.where(texts.c.name.in_(batch)) for batch in batches]
        with self.reading() as connection:
            return {name: text for one in queries for name, text in connection.execute(one)}

    def escalation(self, escalation_id: str) -> tuple[Key, str] | None:
        """An escalation's plan and message."""
        query = select(terms.c.submitted, terms.c.plan_id).where(terms.c.term == term(CASE + escalation_id))
        with self.reading() as connection:
            row = connection.execute(query.order_by(terms.c.submitted.desc()).limit(1)).first()
        found = self.texts(key := (row.submitted, row.plan_id), [CASE + escalation_id]) if row else {}
        return (key, found[CASE + escalation_id]) if found else None

    def search(self, wanted: PlanFilter, before: Key | None) -> Iterator[Copy]:
        """Newest first, and without their texts. It walks the index of the rarest term, and looks the others up."""
        needed = _terms(wanted.status, wanted.principal, wanted.tenant, wanted.correlation_id, wanted.metadata)
        if len(needed) > 1:
            with self.reading() as connection:
                needed.sort(key=lambda one: _count(connection, one))
        walked = terms.alias() if needed else plans.alias()
        place = walked.c.submitted, walked.c.plan_id
        query = select(*place).order_by(*(column.desc() for column in place)).limit(_PAGE)
        if needed:
            query = query.where(walked.c.term == needed[0])
        # These are subqueries and not joins, so that no estimate can lead the planner to read a whole table.
        for other in needed[1:]:
            has_it = select(terms.c.submitted).where(terms.c.term == other, _is(terms, *place))
            query = query.where(has_it.scalar_subquery().is_not(None))
        if wanted.text:
            words = select(plans.c.words).where(_is(plans, *place)).scalar_subquery() if needed else walked.c.words
            position = func.instr if self.is_sqlite else func.pg_catalog.position
            query = query.where(position(words, literal(caseless(wanted.text), AnyText)) > 0)
        if wanted.since:
            query = query.where(place[0] >= int(wanted.since.timestamp() * 1000) - 1)
        if wanted.until:
            query = query.where(place[0] <= int(wanted.until.timestamp() * 1000) + 1)
        while True:
            after = tuple_(*before, types=[column.type for column in place]) if before else None
            page = (query if after is None else query.where(tuple_(*place) < after)).subquery()
            whole = select(plans).join(page, _is(plans, page.c.submitted, page.c.plan_id))
            with self.reading() as connection:
                rows = connection.execute(whole.order_by(page.c.submitted.desc(), page.c.plan_id.desc())).all()
            yield from (copy for copy in map(_copy_in, rows) if wanted.matches(copy.summary, copy.principal))
            if len(rows) < _PAGE:
                return
            before = rows[-1].submitted, rows[-1].plan_id


def term(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _terms(
    status: str | None, principal: str | None, tenant: str | None, correlation_id: str | None, metadata: Any
) -> list[str]:
    fields = {"correlation_id": correlation_id, "tenant": tenant, "principal": principal, "status": status}
    pairs = [term("metadata", name, as_text(value)) for name, value in metadata.items()]
    return pairs + [term(name, value) for name, value in fields.items() if value is not None]


def _count(connection: Connection, wanted: str) -> int:
    some = select(terms.c.submitted).where(terms.c.term == wanted).order_by(terms.c.submitted).limit(_COMMON)
    return connection.execute(select(func.count()).select_from(some.subquery())).scalar_one()


def _is(table: FromClause, submitted: Any, plan_id: Any) -> ColumnElement[bool]:
    return and_(table.c.submitted == submitted, table.c.plan_id == plan_id)


def _copy_in(row: Row[Any]) -> Copy:
    fields = {name: getattr(row, name) for name in _KEPT_AS_IS}
    return Copy(PlanSummary(**json.loads(row.summary)), decisions=_DECISIONS.validate_json(row.decisions), **fields)


def _with_id(connection: Connection, plan_id: str, *conditions: Any, most: int | None = None) -> list[Copy]:
    query = select(plans).where(plans.c.plan_id == plan_id, *conditions).order_by(plans.c.submitted.desc())
    return list(map(_copy_in, connection.execute(query.limit(most))))


def _find(connection: Connection, plan_id: str, submitted: int | None) -> Copy | None:
    conditions = () if submitted is None else (plans.c.submitted == submitted,)
    return next(iter(_with_id(connection, plan_id, *conditions, most=1)), None)


def _extends(connection: Connection, copy: Copy) -> bool:
    """Two entries may bear one time, and after a failover the clock may be behind."""
    query = select(texts.c.text).where(_is(texts, copy.submitted, copy.plan_id), texts.c.name == JOURNAL)
    return copy.texts[JOURNAL].startswith(f"{connection.scalar(query)}\n")


def _insert(connection: Connection, copies: list[Copy]) -> None:
    rows: dict[Any, list[dict[str, Any]]] = {plans: [], terms: [], texts: []}
    for copy in copies:
        plan, key = copy.summary, {"submitted": copy.submitted, "plan_id": copy.plan_id}
        made = {
            "summary": json.dumps(dict(plan), default=str),
            "decisions": _DECISIONS.dump_json(copy.decisions, exclude_defaults=True).decode(),
            "words": "\n".join(searched_in(plan)),
        }
        rows[plans].append(key | made | {name: getattr(copy, name) for name in _KEPT_AS_IS})
        found_by = _terms(plan.status, copy.principal, plan.tenant, plan.correlation_id, plan.metadata)
        found_by += [term(name) for name in copy.texts if name.startswith(CASE)]
        rows[terms] += [key | {"term": one} for one in found_by]
        rows[texts] += [key | {"name": name, "text": text} for name, text in copy.texts.items()]
    for table in filter(rows.get, rows):
        connection.execute(insert(table), rows[table])


def _delete(connection: Connection, keys: list[Key]) -> None:
    for key in keys:
        for table in (texts, terms, plans):
            connection.execute(delete(table).where(_is(table, *key)))


def _erase(connection: Connection, erasure: PendingErasure) -> bool:
    ahead = _with_id(connection, erasure.plan_id, plans.c.submitted.between(erasure.first, erasure.last))
    has_changed, seen = False, set[Key]()
    if (remains := erasure.remains) and not any(old.erased_by or old.changed > remains.changed for old in ahead):
        ahead = [remains]
    while ahead:
        copy = ahead.pop()
        if (key := (copy.submitted, copy.plan_id)) in seen:
            continue
        seen.add(key)
        if copy is remains or not copy.erased_by:
            _delete(connection, [key])
            _insert(connection, [copy.erased(erasure.by)])
            has_changed = True
        if copy.predecessor:
            gave_way = plans.c.successor == copy.plan_id, plans.c.submitted <= copy.changed
            ahead += _with_id(connection, copy.predecessor, *gave_way, most=1)
    return has_changed
