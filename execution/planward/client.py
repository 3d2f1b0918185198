"""Submitting, watching and steering plans. A client needs no configuration file and no tool code."""

import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from datetime import timedelta
from typing import Any, Self

from planward import traceparent
from planward.contracts.controls import fingerprint
from planward.contracts.durations import parse_duration
from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.messages import AT_REST, Escalation, ExecutionEvent, LiveEvent, StateChange, StateSnapshot
from planward.contracts.plan import ExecutionPlan
from planward.contracts.soundness import parse_plan, unsound
from planward.contracts.values import json_problems, size_of
from planward.machine import projections
from planward.machine.events import Returned
from planward.machine.plan import commands, review
from planward.machine.steps import start
from planward.messaging import consumer
from planward.store.journal import Journal
from planward.store.reading import Reader
from planward.store.redis import escalations, keys, live, retention, switches
from planward.store.redis.connection import Connection
from planward.store.redis.embedded import Store

_PATIENCE = 10.0  # with the socket timeouts of a last try, under 30 s


class Client:
    """With no `redis_url` it uses PLANWARD_REDIS_URL, or else the embedded server. Threads may share one.

    `token`, or else PLANWARD_TOKEN, names the principal of the plans that it submits.
    """

    def __init__(self, redis_url: str | None = None, token: str | None = None) -> None:
        token = token or os.environ.get("PLANWARD_TOKEN")
        self._signer = fingerprint(token) if token else None
        self._store = Store(redis_url)
        self._connection = Connection(self._store.url, _PATIENCE)
        self._journal = Journal(self._connection)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()
        self._store.close()

    def submit(self, plan: ExecutionPlan | Mapping[str, Any]) -> str:
        """Store a plan and return its id. Submitting the same plan again changes nothing."""
        limits = self._journal.gauge.limits()
        checked = parse_plan(dict(plan) if isinstance(plan, Mapping) else plan, unsound, limits=limits)
        plan_id = checked.plan_id or str(uuid.uuid4())
        self._journal.submit(plan_id, checked, self._signer, trace=traceparent.current())
        return plan_id

    def status(self, plan_id: str, *, at: int | None = None) -> StateSnapshot:
        """The plan as it stands, or as it stood after entry number `at` of its journal."""
        if at is not None:
            return Reader(self._connection, plan_id).up_to(at).snapshot()
        with self._journal.reading(plan_id) as reader:
            return reader.snapshot()

    def wait(self, plan_id: str, timeout: float | timedelta | None = 30) -> StateSnapshot:
        """The plan's status, once it has ended, is held or is escalated."""
        deadline = time.monotonic() + (float("inf") if timeout is None else parse_duration(timeout).total_seconds())
        pause = 0.002
        while True:
            with self._journal.reading(plan_id) as reader:
                if (status := reader.state.status) in AT_REST:
                    return reader.snapshot()
            if time.monotonic() >= deadline:
                hint = " Is a worker running?" if status == "queued" else ""
                raise PlanwardError("wait_timeout", f"Plan {quoted(plan_id, 210)} is still {status}.{hint}")
            time.sleep(pause := min(pause * 1.3, 0.1))

    def changes(self, plan_id: str) -> list[StateChange]:
        """The plan's StateChanges so far, from its journal."""
        return list(Reader(self._connection, plan_id).changes())

    def listen(self, plan_id: str) -> Iterator[LiveEvent]:
        """Token deltas and progress notes from this moment on, until the plan has ended, is held or is escalated."""
        listener = live.Listener(self._connection, plan_id)

        def until_at_rest() -> Iterator[LiveEvent]:
            with closing(listener):
                at_rest = False
                while not at_rest:
                    with self._journal.reading(plan_id) as reader:
                        at_rest = reader.state.status in AT_REST
                    yield from listener.heard(0 if at_rest else 0.1)

        return until_at_rest()

    def events(self, plan_id: str) -> list[ExecutionEvent]:
        """One for each call that the plan has made."""
        reader = Reader(self._connection, plan_id)
        returns: Iterator[Returned] = (event for event in reader.news() if isinstance(event, Returned))
        return [projections.execution_event(reader.state, event, reader.at) for event in returns]

    def escalations(self, plan_id: str | None = None) -> list[Escalation]:
        """The open escalations, oldest first."""
        if plan_id is None:
            return escalations.fetch(self._connection, escalations.open_ids(self._connection))
        with self._journal.reading(plan_id) as reader:
            return escalations.fetch(self._connection, reader.state.escalations)

    def resolve(
        self,
        escalation_id: str,
        action: str,
        *,
        by: str,
        args: Mapping[str, Any] | None = None,
        output: Any = None,
        answer: Any = None,
        note: str | None = None,
    ) -> None:
        """Answer an escalation with one of its `actions`. `args` replaces all of the call's arguments."""
        amended = dict(args) if isinstance(args, Mapping) else args
        _check(by, note, args=amended, output=output, answer=answer)
        self._require_fit("The output", output)
        self._require_fit("The answer", answer)
        decision = review.Decision(action, by, note, amended, output, answer)
        case = escalations.fetch_one(self._connection, escalation_id)
        if case.reason == "dead_letter" or case.plan_id is None:
            escalations.dismiss(self._connection, case, decision)
        else:
            self._journal.decide(case.plan_id, lambda tx: review.resolve(tx, escalation_id, decision))

    def hold(self, plan_id: str, *, by: str, note: str | None = None) -> None:
        """Start no further call of the plan. One in flight finishes."""
        self._steer(commands.hold, plan_id, by, note)

    def resume(self, plan_id: str, *, by: str, note: str | None = None) -> None:
        self._steer(commands.resume, plan_id, by, note)

    def cancel(self, plan_id: str, *, by: str, note: str | None = None) -> None:
        """End the plan once its writes in flight or in doubt are settled. What it has done stands."""
        self._steer(commands.cancel, plan_id, by, note)

    def rollback(self, plan_id: str, *, by: str, note: str | None = None) -> None:
        """Cancel the plan if it has not ended, and undo its writes, latest first."""
        self._steer(commands.roll_back, plan_id, by, note)

    def signal(self, plan_id: str, name: str, data: Any = None) -> None:
        """End the steps that `wait_for` this signal, now or when they begin. `data` is their output."""
        _require_json(name=name, data=data)
        self._require_fit("A signal's data", data)
        self._journal.decide(plan_id, lambda tx: start.signal(tx, name, data))

    def erase(self, plan_id: str, *, by: str, note: str | None = None) -> None:
        """Remove the data of a plan that has ended. Its id and its idempotency keys still keep it from repeating."""
        _check(by, note)
        retention.erase(self._connection, plan_id, by, note)

    def hold_tools(self, pattern: str, *, by: str, note: str | None = None) -> None:
        """Stop the calls of every plan to the tools that match a name or a glob. `*` stops everything."""
        _check(by, note, pattern=pattern)
        switches.turn(self._connection, pattern, stop=True, by=by, note=note)

    def resume_tools(self, pattern: str, *, by: str, note: str | None = None) -> None:
        _check(by, note, pattern=pattern)
        switches.turn(self._connection, pattern, stop=False, by=by, note=note)

    def consume_escalations(self, *, follow: bool = True) -> Iterator[Escalation]:
        """The open cases on the escalation queue. Each leaves the queue when the next is asked for.

        Like `consume_results`, it reads from the broker at PLANWARD_BROKER_URL if that is set.
        """
        return consumer.open_cases(self._connection, follow)

    def consume_results(
        self, queue: str = keys.RESULTS_QUEUE, *, name: str = "default", follow: bool = True
    ) -> Iterator[StateChange]:
        """A results queue, with no repeat and no gap. Each change counts as handled when the next is asked for."""
        return consumer.results(self._connection, queue, name, follow)

    def _require_fit(self, what: str, value: Any) -> None:
        limits = self._journal.gauge.limits()
        if (size := size_of(value)) > limits.output_size:
            raise PlanwardError("too_large", f"{what} has {size:,} bytes. {limits.stated('output_size')}")
        if problems := list(json_problems(value, depth=limits.depth)):
            raise PlanwardError.listing("invalid_action", problems)

    def _steer(self, command: Callable[..., None], plan_id: str, by: str, note: str | None) -> None:
        _check(by, note)
        self._journal.decide(plan_id, lambda tx: command(tx, by, note))


def _check(by: str, note: str | None, **data: Any) -> None:
    if not (isinstance(by, str) and by and isinstance(note, str | None)):
        raise PlanwardError("invalid_action", "Say who decides: `by` is a name, and `note` is text.")
    _require_json(by=by, note=note, **data)


def _require_json(**fields: Any) -> None:
    """What goes into a journal must come out again."""
    if problems := list(json_problems(fields)):
        raise PlanwardError.listing("invalid_action", problems)
