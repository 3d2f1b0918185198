"""Driving the machine in a worker process: accept a plan, commit an intent, make its call, commit the outcome.

A Celery task per step uses `dispatch` and `step`. `run_inline` makes the same decisions, but goes on by itself with the
first job that each one readies, so that an outcome and the next intent share a commit.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from contextvars import Context
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import tenacity

from planward.blobs.files import Files
from planward.blobs.stores import BlobStore
from planward.contracts.errors import Interrupted, PlanwardError
from planward.contracts.messages import LiveEvent
from planward.contracts.values import Digest
from planward.envelopes import WakeUp, chain, wake
from planward.fault_points import reach
from planward.ids import process_name, unique
from planward.machine.effects import attempt, outcomes
from planward.machine.job import PLAN, Scheduled
from planward.machine.plan import breakdown, scheduler
from planward.machine.ports import Call, Outcome
from planward.machine.projections import step_status
from planward.machine.state import PlanState
from planward.machine.transaction import Transaction
from planward.observe.observer import Observer, Observers
from planward.settings import Configuration
from planward.store.journal import Journal
from planward.store.redis import file_uses, health, live, queries
from planward.store.redis.journals import Journals
from planward.store.redis.sockets import use_reserved_socket
from planward.store.witness import Witness
from planward.worker.leases import Leases
from planward.worker.runner import Runner, Work

log = logging.getLogger(__name__)

T = TypeVar("T")

NOT_UNDONE = "not undone"  # in place of a status, for an undo that was passed over
_UNHEARD = Outcome("error")


class _LeasedCall(NamedTuple):
    """A call whose lease this process holds. `send_by` is on the monotonic clock."""

    call: Call
    send_by: float


class _Stops(Observer):
    """As an observer, a witness also hears of what clients decide."""

    def __init__(self, witness: Witness) -> None:
        self._witness = witness

    def committed(self, tx: Transaction) -> None:
        self._witness.committed(tx)


class Executor:
    def __init__(
        self,
        configuration: Configuration,
        url: str,
        observer: Observer,
        caller: Runner | None = None,
        *,
        alone: bool = False,
        embedded: bool = False,
        blobs: BlobStore | None = None,
    ) -> None:
        """One that is `alone` waits for no other worker after an outage. An `embedded` store forgets nothing."""
        self._gate, self._durability = configuration.gate, configuration.settings.durability
        self._has_hooks = any(hook.moment in ("before", "request") for hook in self._gate.hooks)
        self.connection = Journals(url, timeout=float("inf"))
        self.leases = Leases(self.connection, configuration.settings.lease.total_seconds())
        lease = self.leases.length
        self.witness = Witness(self.connection, process_name(), lease, pause=0 if alone or embedded else lease)
        self.observer = Observers([observer, _Stops(self.witness)])
        self.journal = Journal(self.connection, 0 if alone else lease, self.observer.committed, self.witness)
        self.caller = caller or Runner(self._gate, self._publish_live, observer)
        self.caller.host = replace(self.caller.host, record_address=self._record_address, files=self._files_of)
        self._blobs = blobs
        self._url, self._closed = url, threading.Event()
        self._look()
        threading.Thread(target=self._watch_the_store, name="planward-witness", daemon=True).start()

    def leave(self) -> None:
        """The process will make no more calls."""
        self._closed.set()
        with closing(Journals(self._url, timeout=0)) as connection:
            self.witness.leave(connection)

    def close(self) -> None:
        self.leave()
        self.leases.close()
        self.caller.close()
        self.connection.close()

    def dispatch(self, plan_id: str, job: str, wake_up: WakeUp = chain) -> None:
        """Look at a job, or at the plan as a whole. The commit publishes a chain for each run that is ready."""
        look = partial(scheduler.look_at_plan, gate=self._gate) if job == PLAN else partial(attempt.is_due, job_id=job)
        with self._counting_failures(plan_id, job):
            reach("before_publish", job)
            self.journal.decide(plan_id, _in_a_new_context(look), wake_up)
        reach("after_publish", job)

    def step(self, plan_id: str, job: str, wake_up: WakeUp) -> str:
        """Make the job's next call, if it is due and nobody else has begun it. Returns the job's status after."""
        begin = partial(self._begin_job, job)
        with self._counting_failures(plan_id, job):
            leased = self._decide_with_lease(plan_id, begin, wake_up, partial(_is_scheduled, job))
        if leased:
            self._follow(leased, wake_up, go_on=lambda: False)
        return self._status(plan_id, job)

    def run_inline(self, plan_id: str, job: str, go_on: Callable[[], bool] = lambda: True) -> str:
        """Follow one line of the plan from a job while `go_on` says so. Returns the status of the last job it ran."""
        with self._counting_failures(plan_id, job):
            leased = self._begin_line(plan_id, job)
        return self._status(plan_id, self._follow(leased, wake, go_on) if leased else job)

    def _follow(self, first: _LeasedCall, wake_up: WakeUp, go_on: Callable[[], bool]) -> str:
        """Make a call, and any that its outcome's commit begins. Returns the job of the last."""
        last = first

        def work() -> Work[None]:
            nonlocal last
            while following := (yield from self._perform(last, wake_up, go_on)):
                last = following

        self.caller.run(work())
        return last.call.job

    def _begin_line(self, plan_id: str, job: str) -> _LeasedCall | None:
        went_on = False

        def begin(tx: Transaction, token: str) -> Call | None:
            if job != PLAN:
                return self._begin_job(job, tx, token)
            scheduler.look_at_plan(tx, self._gate)
            return None

        def begin_or_go_on(tx: Transaction, token: str) -> Call | None:
            nonlocal went_on
            if call := begin(tx, token):
                return call
            went_on = True
            return self._begin_next(tx, token)

        try:
            return self._decide_with_lease(plan_id, begin_or_go_on, wake, partial(_is_scheduled, job))
        except Exception:
            if not went_on:
                raise
        # The failure may be the next job's, which then meets it under a wake-up of its own.
        return self._decide_with_lease(plan_id, begin, wake, lambda _: False)

    @contextmanager
    def _counting_failures(self, plan_id: str, job: str, token: str | None = None) -> Iterator[None]:
        """A job that keeps raising goes to a person. `token` is that of the call that this process has made for it."""
        try:
            yield
        except Exception as error:
            is_excused = _is_an_outage(error) or getattr(error, "code", None) == "newer_format"
            if not is_excused and queries.status(self.connection, plan_id):
                self._count_failure(plan_id, job, type(error).__name__, token)
            raise

    def _count_failure(self, plan_id: str, job: str, raised: str, token: str | None) -> None:
        failures = self.journal.decide_shared(lambda tx: breakdown.count(tx, plan_id, job))
        if failures <= breakdown.TOLERATED:
            return
        with suppress(Exception):  # most likely the same error, which the caller raises
            if self.journal.decide(plan_id, lambda tx: breakdown.hand_over(tx, job, raised, token)):
                return
        self.journal.decide_shared(lambda tx: breakdown.report(tx, plan_id, job, raised))
        self.connection.postpone(plan_id, job, breakdown.pause(failures, self.leases.length))

    def _look(self) -> None:
        while self.witness.look(self.journal):
            pass

    def _watch_the_store(self) -> None:
        use_reserved_socket()
        while not self._closed.wait(self.leases.length / 10):
            try:
                self._look()
                # Another worker may have ended them, and then nothing would bring this one back to them.
                for plan_id in queries.finished(self.connection, self.journal.cached_as_unfinished()):
                    self.journal.forget(plan_id)
            except Exception:
                log.exception("The store could not be checked for a loss. That will be tried again.")

    def _decide_with_lease(
        self,
        plan_id: str,
        decision: Callable[[Transaction, str], Call | None],
        wake_up: WakeUp,
        is_current: Callable[[PlanState], bool],
    ) -> _LeasedCall | None:
        """Commit a decision that is given the token of a lease, and keep the lease if it has made an intent."""
        token, leased = unique(8), None

        def decide(tx: Transaction) -> _LeasedCall | None:
            call = decision(tx, token)
            return _LeasedCall(call, tx.read_at + call.send_within) if call else None

        self.leases.hold(token)
        try:
            # A hook may be so slow that an estimate of the time would be refused, and the hook run again.
            leased = self.journal.decide(
                plan_id, _in_a_new_context(decide), wake_up, lambda state: not self._has_hooks and is_current(state)
            )
        finally:
            if not leased:
                self.leases.release(token)
        return leased

    def _begin_job(self, job: str, tx: Transaction, token: str) -> Call | None:
        reach("before_intent", job)
        return attempt.begin(tx, job, self._gate, token, self.leases.length)

    def _begin_next(self, tx: Transaction, token: str) -> Call | None:
        return attempt.begin_next(tx, lambda job: self._begin_job(job, tx, token))

    def _perform(self, leased: _LeasedCall, wake_up: WakeUp, go_on: Callable[[], bool]) -> Work[_LeasedCall | None]:
        call, lingering = leased.call, None
        try:
            with self._counting_failures(call.plan_id, call.job, call.intent.token):
                reach("after_intent", call.job)
                outcome, lingering = yield from self._call(call, leased.send_by)
                self.witness.returned(call.intent.token, outcome)
                reach("before_commit", call.job)
                # The outcome of a write must not wait for the next step's hooks, which may hang or crash.
                can_share = outcome.kind == "success" and (call.intent.effect == "read" or not self._has_hooks)
                following = self._record(call, outcome, wake_up, go_on=can_share and go_on())
            reach("after_commit", call.job)
        finally:
            if lingering:  # the lease lasts as long as the call, so that nobody resends meanwhile
                lingering.add_done_callback(partial(self._record_late, call))
            else:
                self._release(call)
        return following

    def _call(self, call: Call, send_by: float) -> Work[tuple[Outcome, Future[Outcome] | None]]:
        intent = call.intent
        if intent.effect != "read" and not health.is_intent_durable(self.connection, self._durability, intent.token):
            return Outcome(
                "unsent", message="Redis did not confirm the intent as durable.", retry_after=1, lost=True
            ), None
        return (yield from self.caller.call(call, send_by))

    def _files_of(self, call: Call) -> Files:
        hold = partial(file_uses.add, self.connection, call.plan_id)
        return Files(self._blobs, call.principal, call.tenant, self._gate.limits(), hold)

    def _record_address(self, call: Call, address: Digest | None) -> bool:
        record = partial(outcomes.record_address, job_id=call.job, intent=call.intent, address=address)
        with suppress(PlanwardError):  # raised inside the call, it would put in doubt a write that was never sent
            return self.journal.decide(call.plan_id, record)
        return False

    def _record(self, call: Call, outcome: Outcome, wake_up: WakeUp, *, go_on: bool) -> _LeasedCall | None:
        def record(tx: Transaction, token: str) -> Call | None:
            outcomes.report(tx, call.job, call.intent, outcome)
            return self._begin_next(tx, token) if go_on else None

        try:
            # The time of any other outcome starts a lookup's `settle`, so it is read and not estimated.
            return self._decide_with_lease(call.plan_id, record, wake_up, lambda _: outcome.kind == "success")
        except Exception as error:
            if not (go_on or _is_an_outage(error)):
                raise
        self._record_with_retry(call, outcome, wake_up)
        return None

    @tenacity.retry(retry=tenacity.retry_if_exception(lambda error: _is_an_outage(error)), wait=tenacity.wait_fixed(1))
    def _record_with_retry(self, call: Call, outcome: Outcome, wake_up: WakeUp) -> None:
        """Nothing else knows what the call has done, so its outcome is kept until Redis takes it, however long."""
        record = partial(outcomes.report, job_id=call.job, intent=call.intent, outcome=outcome)
        self.journal.decide(call.plan_id, _in_a_new_context(record), wake_up)

    def _record_late(self, call: Call, finished: Future[Outcome]) -> None:
        try:
            self.witness.returned(call.intent.token, outcome := finished.result())
            self._record_with_retry(call, outcome, wake)
        except PlanwardError as error:
            log.warning("A late outcome of step %s was not recorded: %s", call.job, error)
        finally:
            self._release(call)

    def _release(self, call: Call) -> None:
        self.witness.returned(call.intent.token, _UNHEARD)  # unless it has had the outcome
        self.leases.release(call.intent.token)

    def _status(self, plan_id: str, job: str) -> str:
        with self.journal.reading(plan_id, fresh=False) as reader:
            if job not in (state := reader.state).jobs:
                return state.status
            status = step_status(state.jobs[job])
            return NOT_UNDONE if status == "skipped" and state.jobs[job].undoes else status

    def _publish_live(self, call: Call, kind: str, text: str) -> None:
        event = LiveEvent(plan_id=call.plan_id, step_id=call.step_id, kind=kind, text=text)
        status = live.publish(self.connection, event)
        if kind == "delta" and status in ("held", "cancelling", "rolling_back"):
            raise Interrupted(f"The plan is {status}.")


def _in_a_new_context(decision: Callable[[Transaction], T]) -> Callable[[Transaction], T]:
    """A decision runs the user's validators and hooks, and what they set must not reach the next."""
    return lambda tx: Context().run(decision, tx)


def _is_an_outage(error: BaseException) -> bool:
    return getattr(error, "code", None) == "store_unavailable"


def _is_scheduled(job: str, state: PlanState) -> bool:
    """If so, this process has most likely seen the commit that sent the job's wake-up."""
    return job in state.jobs and isinstance(state.jobs[job].phase, Scheduled)
