"""The two Celery tasks: a dispatcher that publishes a chain, and the step that each link of the chain runs."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import celery
from celery.exceptions import Retry

from planward import envelopes
from planward.contracts.errors import PlanwardError
from planward.envelopes import wake
from planward.machine.job import PLAN, Scheduled
from planward.machine.transaction import Transaction
from planward.messaging.celery_protocol import WakeUpMessage, read_wake_up
from planward.service import Service
from planward.store.redis import timers
from planward.worker.celery import compat, pool
from planward.worker.executor import NOT_UNDONE, Executor
from planward.worker.isolation import clean_thread

log = logging.getLogger(__name__)

SLICE = 0.5  # seconds after which an inline run sends its plan to the back of the queue


class StepDidNotSucceed(Exception):
    """Marks the task as failed in Flower. The plan's journal has the rest."""


class UnexpectedError(Exception):
    """Stands in for an error of Planward's own, whose message may quote data that Celery would log and Flower show."""


def register(app: celery.Celery, executor: Callable[[], Executor], *, inline: bool) -> None:
    def run_a_slice(plan_id: str, job: str) -> str:
        ends = time.monotonic() + SLICE
        return executor().run_inline(plan_id, job, lambda: time.monotonic() < ends and not compat.is_stopping())

    @app.task(name=envelopes.STEP, bind=True, shared=False, throws=(StepDidNotSucceed, UnexpectedError))
    def step(task: Any, plan_id: str, job: str) -> str | None:
        tail = compat.take_chain(task)  # the commit sends the next link, if this step leads to it, so Celery must not

        def wake_up(tx: Transaction, ready: str) -> str:
            if tail and list(tail[-1]["args"]) == [plan_id, ready]:
                return envelopes.step(plan_id, ready, envelopes.task_name(tx.state, ready), tx.now, tail[:-1])
            return wake(tx, ready)

        status = None
        with _reported(plan_id, job), _if_readable(executor(), plan_id, job), clean_thread():
            status = run_a_slice(plan_id, job) if inline else executor().step(plan_id, job, pool.fetching(wake_up))
        if status in ("pending", "queued", "waiting", "running"):
            raise Retry(f"The step is {status}.")  # only for Flower: it sends nothing, since the store has the timer
        if status not in ("success", "skipped"):
            raise StepDidNotSucceed(status or "unreadable")
        return status

    @app.task(name=envelopes.DISPATCH, shared=False, throws=(StepDidNotSucceed, UnexpectedError))
    def dispatch(plan_id: str, job: str) -> None:
        status = None
        with _reported(plan_id, job), _if_readable(executor(), plan_id, job), clean_thread():
            if inline:
                status = run_a_slice(plan_id, job)
            else:
                executor().dispatch(plan_id, job, pool.fetching(envelopes.chain))
        if status in ("failed", "escalated", NOT_UNDONE):
            raise StepDidNotSucceed(status)


def as_step(message: WakeUpMessage, executor: Executor) -> WakeUpMessage:
    """In place of a dispatcher's task for a job that is due, the step's own, which is all that it would publish."""
    plan_id, job = message.body[0]
    if job == PLAN or message.headers["task"] != envelopes.DISPATCH:
        return message
    # If the plan cannot be read, the dispatcher's task meets the same error and deals with it.
    with suppress(Exception), executor.journal.reading(plan_id) as reader:
        phase = (state := reader.state).jobs[job].phase
        if isinstance(phase, Scheduled) and phase.due <= reader.now and not state.held:
            return read_wake_up(envelopes.first_link(state, job, reader.now)) or message
    return message


def hold_on_revoke(service: Service) -> None:
    """Make a revoke, as from Flower, hold the task's plan.

    Celery's own would skip one wake-up, which maintenance would resend, or kill a write in flight.
    """

    def hold(task_ids: list[str]) -> str:
        held = []
        for plan_id in filter(None, map(envelopes.plan_of_task, task_ids)):
            try:
                service.steer(plan_id, "hold", by="flower", note="A task was revoked.")
                held.append(plan_id)
            except PlanwardError as error:
                log.warning("A revoke held nothing: %s", error)
        return f"plans {held} are held"

    compat.replace_revoke(hold)


@contextmanager
def _reported(plan_id: str, job: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        about = {"action": "internal_error", "plan_id": plan_id} | ({"step_id": job} if job else {})
        log.exception("A task met an unexpected error. It is tried again, and escalated if that goes on.", extra=about)
        raise UnexpectedError(type(error).__name__) from None


@contextmanager
def _if_readable(executor: Executor, plan_id: str, job: str) -> Iterator[None]:
    """Drop a wake-up for a plan that is gone, and leave one that this version cannot read to be sent again."""
    try:
        yield
    except PlanwardError as error:
        log.warning("%s", error, extra={"plan_id": plan_id})
        if error.code == "not_found":
            timers.forget(executor.connection, plan_id, job)
