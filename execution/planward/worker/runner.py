"""Running a call beside the task that waits for it, since a thread that outlives its timeout cannot be killed.

The task's work is a generator that stops at each call. The thread that makes a call also goes on with the work, since
handing each outcome back would cost two switches of thread. Only at a timeout does the task take its work back.
"""

import asyncio
import os
import threading
import time
from collections.abc import Awaitable, Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple, NoReturn, TypeVar

from msgspec.structs import replace

from planward.contracts.durations import spell_duration
from planward.fault_points import reach
from planward.machine.effects.outcomes import MAX_UNSENT
from planward.machine.ports import Call, Outcome
from planward.observe.observer import Observer
from planward.tools.credentialed import Host
from planward.tools.gate import Gate
from planward.worker.isolation import awaited, clean_thread, isolated, isolated_once
from planward.worker.watchdog import Watchdog

_GRACE = 0.05  # lets a tool that watches `ctx.remaining` report its own timeout
# Calls that a step's own timeout has left running, each on its thread. With this many, no more like them start.
MOST_ABANDONED_BY_A_PLAN = 16
MOST_ABANDONED = 512

T = TypeVar("T")


class _Order(NamedTuple):
    """A call that the work asks for, and the place for its outcome. The times are on the monotonic clock."""

    call: Call
    send_by: float
    deadline: float
    outcome: Future[Outcome]


Work = Generator[_Order, None, T]
_CallQueue = SimpleQueue[tuple[_Order, Iterator[_Order], Watchdog] | None]


@dataclass(frozen=True, slots=True)
class _Overdue:
    """A call that has timed out and still runs."""

    plan_id: str
    tool: str
    expected_by: float  # on the monotonic clock: when both the step's timeout and the tool's have passed
    is_abandoned: bool  # the step's was the shorter


class Runner:
    def __init__(
        self, gate: Gate, publish: Callable[[Call, str, str], None] = lambda *_: None, observer: Observer | None = None
    ) -> None:
        self._gate, self._publish, self._observer = gate, publish, observer or Observer()
        self._idle: list[_CallQueue] = []  # of threads that wait for a call. The last is taken first, while it is warm.
        self._loop: asyncio.AbstractEventLoop | None = None
        self._loop_lock = threading.Lock()
        self.host = Host(isolated_once)
        self._overdue: dict[Future[Outcome], _Overdue] = {}

    def run(self, work: Work[None]) -> None:
        """Do work that makes its calls with `yield from runner.call(...)`."""
        try:
            for order in work:  # the thread takes the later orders itself, unless a call times out
                watchdog = Watchdog(order.deadline)
                self._idle_thread().put((order, work, watchdog))
                watchdog.wait()
        finally:
            with suppress(ValueError):  # on Ctrl-C the thread may be running the work, and stops before its next call
                work.close()

    def call(self, call: Call, send_by: float) -> Work[tuple[Outcome, Future[Outcome] | None]]:
        """The outcome as of the timeout, and if the call still runs by then, its own outcome to come."""
        spec = self._gate.spec(call.intent.tool)
        longest = max(call.timeout, spec.timeout if spec else 0)
        is_hasty, expected_by = call.timeout < longest, time.monotonic() + longest
        if is_hasty and self._has_abandoned_too_many(call.plan_id):
            message = "Too many calls are still running past a step's timeout that is shorter than their tool's."
            # The job's tries then span the time within which those calls should return.
            return Outcome("unsent", message=message, retry_after=longest / MAX_UNSENT), None
        running: Future[Outcome] = Future()
        yield _Order(call, send_by, time.monotonic() + call.timeout + _GRACE, running)
        if running.done():
            return running.result(), None
        self._overdue[running] = _Overdue(call.plan_id, call.intent.tool, expected_by, is_hasty)
        running.add_done_callback(self._overdue.pop)
        message = f"There was no reply within {spell_duration(call.timeout)}."
        return Outcome("timeout", message=message, latency_ms=call.timeout * 1000, lingers=True), running

    def close(self) -> None:
        while self._idle:
            self._idle.pop().put(None)
        if self._loop:
            self._loop.call_soon_threadsafe(self._loop.stop)

    def hung(self, longer_than: float) -> list[str]:
        """The tool of each call that has outlived its tool's own timeout by that many seconds."""
        now = time.monotonic()
        return [call.tool for call in self._overdue.copy().values() if now - call.expected_by > longer_than]

    def _has_abandoned_too_many(self, plan_id: str) -> bool:
        plans = [call.plan_id for call in self._overdue.copy().values() if call.is_abandoned]
        return len(plans) >= MOST_ABANDONED or plans.count(plan_id) >= MOST_ABANDONED_BY_A_PLAN

    def _idle_thread(self) -> _CallQueue:
        try:
            return self._idle.pop()
        except IndexError:
            calls = _CallQueue()
            threading.Thread(target=self._serve, args=(calls,), name="planward-call", daemon=True).start()
            return calls

    def _serve(self, calls: _CallQueue) -> None:
        while queued := calls.get():
            with clean_thread():  # the work runs the user's validators and hooks
                watchdog, error = queued[-1], self._carry_on(*queued)
            self._idle.append(calls)  # first, so that the task's next call finds this thread
            watchdog.finish(error)
            del queued, watchdog, error  # arguments and outputs may be large

    def _carry_on(self, order: _Order | None, work: Iterator[_Order], watchdog: Watchdog) -> BaseException | None:
        """Make calls and go on with the work, until that ends or the task has taken it back. Returns what it raised."""
        while order:
            isolated(self._perform, order.call, order.send_by, order.outcome)
            try:
                order = next(work, None) if watchdog.disarm() else None
            except BaseException as error:
                return error
            if order and not watchdog.arm(order.deadline):
                break
        return None

    def _perform(self, call: Call, send_by: float, running: Future[Outcome]) -> None:
        when_returned = self._observer.calling(call)
        try:
            outcome = self._send(call, send_by)
        except BaseException as error:
            running.set_exception(error)
            outcome = Outcome("error", cause=error)
        else:
            running.set_result(outcome)  # first, or a slow observer would make it a timeout
        if when_returned:
            when_returned(outcome)

    def _send(self, call: Call, send_by: float) -> Outcome:
        if (started := time.monotonic()) >= send_by:
            return Outcome("unsent", message="The worker was held up until its lease might have ended.")
        reach("before_call", call.job)
        pid = os.getpid()
        outcome = self._gate.perform(
            call, started + call.timeout, partial(self._wait_for, call), partial(self._publish, call), self.host
        )
        if os.getpid() != pid:
            _end_forked_child(outcome)
        reach("after_call", call.job)
        return replace(outcome, latency_ms=round((time.monotonic() - started) * 1000, 1))

    def _wait_for(self, call: Call, reply: Awaitable[Any]) -> Any:
        async def settle() -> tuple[Any, BaseException | None]:
            try:
                # A write is not cancelled: that would not stop what it has set off, and its late reply settles a doubt.
                async with asyncio.timeout(call.timeout if call.intent.effect == "read" else None):
                    return await awaited(reply), None
            except BaseException as error:  # SystemExit would stop the loop that all async tools share
                return None, error

        result, error = asyncio.run_coroutine_threadsafe(settle(), self._event_loop()).result()
        if error:
            raise error
        return result

    def _event_loop(self) -> asyncio.AbstractEventLoop:
        with self._loop_lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, name="planward-async", daemon=True).start()
            return self._loop


def _end_forked_child(outcome: Outcome) -> NoReturn:
    """A tool's child has left the tool, as after a failed exec. Going on, it would record the call for its parent."""
    status = (outcome.cause.code or 0) if isinstance(outcome.cause, SystemExit) else int(outcome.kind != "success")
    os._exit(status if isinstance(status, int) else 1)
