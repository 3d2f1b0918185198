"""Submitting, watching and steering plans. A client needs no configuration file and no tool code."""

from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import timedelta
from functools import wraps
from typing import Concatenate, ParamSpec, Self, TypeVar

from planward.contracts.durations import parse_duration
from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.messages import AT_REST, LiveEvent, StateSnapshot
from planward.service import Service

P = ParamSpec("P")
T = TypeVar("T")


def _published(method: Callable[Concatenate[Service, P], T]) -> Callable[Concatenate["Client", P], T]:
    """Make a method of the service one of the client, with the same signature and docstring."""

    @wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return method(self._service, *args, **kwargs)

    return call


class Client:
    """With no `redis_url` it uses PLANWARD_REDIS_URL, or else the embedded server. Threads may share one.

    `token`, or else PLANWARD_TOKEN, names the principal of the plans that it submits.
    """

    def __init__(self, redis_url: str | None = None, token: str | None = None) -> None:
        self._service = Service(redis_url, token)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    close = _published(Service.close)
    submit = _published(Service.submit)
    status = _published(Service.status)
    changes = _published(Service.changes)
    events = _published(Service.events)
    escalations = _published(Service.escalations)
    resolve = _published(Service.resolve)
    signal = _published(Service.signal)
    erase = _published(Service.erase)
    hold_tools = _published(Service.hold_tools)
    resume_tools = _published(Service.resume_tools)
    consume_escalations = _published(Service.consume_escalations)
    consume_results = _published(Service.consume_results)

    def hold(self, plan_id: str, *, by: str, note: str | None = None) -> None:
        """Start no further call of the plan. One in flight finishes."""
        self._service.steer(plan_id, "hold", by=by, note=note)

    def resume(self, plan_id: str, *, by: str, note: str | None = None) -> None:
        self._service.steer(plan_id, "resume", by=by, note=note)

    def cancel(self, plan_id: str, *, by: str, note: str | None = None) -> None:
        """End the plan once its writes in flight or in doubt are settled. What it has done stands."""
        self._service.steer(plan_id, "cancel", by=by, note=note)

    def rollback(self, plan_id: str, *, by: str, note: str | None = None) -> None:
        """Cancel the plan if it has not ended, and undo its writes, latest first."""
        self._service.steer(plan_id, "rollback", by=by, note=note)

    def wait(self, plan_id: str, timeout: float | timedelta | None = 30) -> StateSnapshot:
        """The plan's status, once it has ended, is held or is escalated."""
        status = ""

        def at_rest() -> StateSnapshot | None:
            nonlocal status
            with self._service.reading(plan_id) as reader:
                return reader.snapshot() if (status := reader.state.status) in AT_REST else None

        seconds = float("inf") if timeout is None else parse_duration(timeout).total_seconds()
        if snapshot := self._service.until(plan_id, at_rest, seconds):
            return snapshot
        hint = " Is a worker running?" if status == "queued" else ""
        raise PlanwardError("wait_timeout", f"Plan {quoted(plan_id, 210)} is still {status}.{hint}")

    def listen(self, plan_id: str) -> Iterator[LiveEvent]:
        """Token deltas and progress notes from this moment on, until the plan has ended, is held or is escalated."""
        listener = self._service.listener(plan_id)

        def until_at_rest() -> Iterator[LiveEvent]:
            with closing(listener):
                at_rest = False
                while not at_rest:
                    with self._service.reading(plan_id) as reader:
                        at_rest = reader.state.status in AT_REST
                    yield from listener.heard(0 if at_rest else 1)

        return until_at_rest()
