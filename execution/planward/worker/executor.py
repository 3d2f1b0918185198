"""Driving the machine in a worker process: accept a plan, claim a step, make its call, commit the outcome."""

import logging
import secrets
import time
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import tenacity

from planward.contracts.errors import Interrupted, PlanwardError
from planward.contracts.messages import LiveEvent
from planward.machine import attempts, flow, outcomes
from planward.machine.draft import NOW, Draft
from planward.machine.ports import Call, Outcome
from planward.machine.reports import step_status
from planward.machine.state import PLAN
from planward.observe.observer import Observer
from planward.settings import Configuration
from planward.store import keys, live, server
from planward.store.connection import Connection
from planward.store.journal import Journal, WakeUp, wake
from planward.worker.calling import Caller
from planward.worker.fault_points import reach
from planward.worker.leases import Leases

log = logging.getLogger(__name__)

CHAIN_LENGTH = 16  # a chain's message carries its whole tail


@dataclass(frozen=True)
class Run:
    """Jobs to run one after another, each with the name of its tool. The first is ready as of `at`."""

    jobs: dict[str, str]
    at: float


class Executor:
    def __init__(
        self,
        configuration: Configuration,
        url: str,
        observer: Observer,
        caller: Caller | None = None,
        *,
        alone: bool = False,
    ) -> None:
        """An executor that is `alone` has no other worker to wait for after an outage."""
        self._gate, self._durability = configuration.gate, configuration.settings.durability
        self.connection = Connection(url, patience=float("inf"))
        self.leases = Leases(self.connection, configuration.settings.lease.total_seconds())
        self.journal = Journal(self.connection, 0 if alone else self.leases.length, observer.committed)
        self.observer, self.caller = observer, caller or Caller(self._gate, self._tell, observer)

    def close(self) -> None:
        self.leases.close()
        self.caller.close()
        self.connection.close()

    def dispatch(self, plan_id: str, job: str) -> Run | None:
        """Look at a job, or at the plan as a whole. The caller must send a wake-up for the run that is ready."""
        run: Run | None = None

        def decide(draft: Draft) -> None:
            nonlocal run
            first = self._look_at_plan(draft) if job == PLAN else self._look_at_job(draft, job)
            run = None if first is None else _run_from(draft, first)

        def wake_up(draft: Draft, ready: str) -> str | None:
            return None if run and ready == next(iter(run.jobs)) else wake(draft, ready)

        self.journal.decide(plan_id, decide, wake_up)
        return run

    def step(self, plan_id: str, job: str, wake_up: WakeUp) -> str:
        """Make the job's next call, if it is due and nobody else has claimed it. Returns the job's status after."""
        token = secrets.token_hex(8)
        with ExitStack() as lease:
            self.leases.hold(token)
            lease.callback(self.leases.release, token)
            reach("before_intent", job)
            began = time.monotonic()
            claim = partial(attempts.claim, job_id=job, gate=self._gate, token=token, lease=self.leases.length)
            if call := self.journal.decide(plan_id, claim, wake_up):
                reach("after_intent", job)
                outcome, lingering = self._call(call, began + call.send_within)
                reach("before_commit", job)
                self._record(call, outcome, wake_up)
                reach("after_commit", job)
                if lingering:
                    lease.pop_all()  # it lasts as long as the call, so that nobody resends meanwhile
                    lingering.add_done_callback(partial(self._record_late, call))
        with self.journal.reading(plan_id, fresh=False) as reader:
            return step_status(reader.state.jobs[job])

    def _look_at_plan(self, draft: Draft) -> str | None:
        flow.look_at_plan(draft, self._gate)
        return next((job for job, due in draft.timers.items() if due == NOW), None)

    def _look_at_job(self, draft: Draft, job: str) -> str | None:
        return job if attempts.is_due(draft, job) else None

    def _tell(self, call: Call, kind: str, text: str) -> None:
        event = LiveEvent(plan_id=call.plan_id, step_id=call.step_id, kind=kind, text=text)
        status = live.publish(self.connection, event)
        if kind == "delta" and status in ("held", "cancelling", "rolling_back"):
            raise Interrupted(f"The plan is {status}.")

    def _call(self, call: Call, send_by: float) -> tuple[Outcome, Future[Outcome] | None]:
        leased = ("ZSCORE", keys.LEASES, call.intent.token)
        if call.intent.effect != "read" and not server.is_durable(self.connection, self._durability, *leased):
            return Outcome("unsent", message="Redis did not confirm the intent as durable.", retry_after=1), None
        return self.caller.call(call, send_by)

    @tenacity.retry(
        retry=tenacity.retry_if_exception(lambda error: getattr(error, "code", None) == "store_unavailable"),
        wait=tenacity.wait_fixed(1),
    )
    def _record(self, call: Call, outcome: Outcome, wake_up: WakeUp) -> None:
        """An outcome is the only knowledge of its effect, so it is kept until Redis takes it, whatever the trouble."""
        report = partial(outcomes.report, job_id=call.job, intent=call.intent, outcome=outcome)
        self.journal.decide(call.plan_id, report, wake_up)

    def _record_late(self, call: Call, finished: Future[Outcome]) -> None:
        try:
            self._record(call, finished.result(), wake)
        except PlanwardError as error:
            log.warning("A late outcome of step %s was not recorded: %s", call.job, error)
        finally:
            self.leases.release(call.intent.token)


def _run_from(draft: Draft, first: str) -> Run:
    jobs = (draft.state.jobs[job] for job in draft.state.graph.run_from(first, CHAIN_LENGTH))
    return Run({job.id: job.label for job in jobs}, draft.now)
