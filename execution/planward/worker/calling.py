"""Running a call beside the task that waits for it, since a thread that outlives its timeout cannot be killed."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

from planward.contracts.durations import spell_duration
from planward.machine.ports import Call, Outcome
from planward.observe.observer import Observer
from planward.tools.gate import Gate
from planward.worker.fault_points import reach

_GRACE = 0.05  # lets a tool that watches `ctx.remaining` report its own timeout
_NEVER_QUEUE = 100_000  # threads are made only as needed


class Caller:
    def __init__(
        self, gate: Gate, tell: Callable[[Call, str, str], None] = lambda *_: None, observer: Observer | None = None
    ) -> None:
        self._gate, self._tell, self._observer = gate, tell, observer or Observer()
        self._threads = ThreadPoolExecutor(_NEVER_QUEUE, thread_name_prefix="planward-call")
        self._loop: asyncio.AbstractEventLoop | None = None
        self._loop_lock = threading.Lock()
        self._overdue: dict[Future[Outcome], tuple[str, float]] = {}

    def call(self, call: Call, send_by: float) -> tuple[Outcome, Future[Outcome] | None]:
        """The outcome as of the timeout, and if the call still runs by then, its own outcome to come."""
        running = self._threads.submit(self._perform, call, send_by)
        try:
            return running.result(call.timeout + _GRACE), None
        except TimeoutError:
            self._overdue[running] = (call.intent.tool, time.monotonic())
            running.add_done_callback(self._overdue.pop)
            message = f"There was no reply within {spell_duration(call.timeout)}."
            return Outcome("timeout", message=message, latency_ms=call.timeout * 1000, lingers=True), running

    def close(self) -> None:
        self._threads.shutdown(wait=False)
        if self._loop:
            self._loop.call_soon_threadsafe(self._loop.stop)

    def hung(self, longer_than: float) -> list[str]:
        """The tool of each call that has outlived its timeout by that many seconds."""
        return [tool for tool, since in self._overdue.copy().values() if time.monotonic() - since > longer_than]

    def _perform(self, call: Call, send_by: float) -> Outcome:
        when_returned = self._observer.calling(call)
        outcome = self._send(call, send_by)
        if when_returned:
            when_returned(outcome)
        return outcome

    def _send(self, call: Call, send_by: float) -> Outcome:
        if (started := time.monotonic()) >= send_by:
            return Outcome("unsent", message="The worker was held up until its lease might have ended.")
        reach("before_call", call.job)
        outcome = self._gate.perform(
            call, started + call.timeout, partial(self._wait_for, call), partial(self._tell, call)
        )
        reach("after_call", call.job)
        return replace(outcome, latency_ms=round((time.monotonic() - started) * 1000, 1))

    def _wait_for(self, call: Call, reply: Awaitable[Any]) -> Any:
        async def settle() -> tuple[Any, BaseException | None]:
            try:
                # A write is not cancelled: that would not stop what it has set off, and its late reply settles a doubt.
                async with asyncio.timeout(call.timeout if call.intent.effect == "read" else None):
                    return await reply, None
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
