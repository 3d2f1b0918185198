"""Waking a job: whether it may call now, and the intent that is committed before it does."""

from collections.abc import Callable
from dataclasses import dataclass

from planward.contracts.references import BadReference, resolve
from planward.contracts.values import Json, digest
from planward.machine import beginning, fanout, findings, flow, outcomes, records, routing, sharing, throttles
from planward.machine import events as e
from planward.machine.agent import turn
from planward.machine.agent.conversation import so_far
from planward.machine.cases import ask, escalate, withdraw
from planward.machine.conclusion import conclude
from planward.machine.draft import NEVER, NOW, Draft
from planward.machine.facts import Facts, name_of
from planward.machine.failures import escalate_doubt, give_up, repeatable_until
from planward.machine.ports import Admission, Call, Cost, Gate, Refusal, Request
from planward.machine.reports import usage_of
from planward.machine.scope import effect_scope, plan_scope
from planward.machine.slots import Slots
from planward.machine.state import PLAN, Job
from planward.machine.waiting import Blocked, describe, wait

_LONGEST_GOING_ON = 8
_WHILE_FULL = 2  # seconds between a job's looks at the store's memory


def is_due(draft: Draft, job_id: str) -> bool:
    """Whether the job is ready to be claimed. If not, its timer is set to when it will next need a look."""
    state = draft.state
    flow.heed_deadline(draft)
    draft.timers[job_id] = NEVER
    if job_id not in state.jobs:
        return False
    job = state.jobs[job_id]
    if job.running:
        if (until := draft.world.lease_until(job.running.token)) > draft.now:
            draft.timers[job.id] = until
        else:
            outcomes.expire(draft, job)
    elif job.escalation_id and (expires := state.cases[job.escalation_id].expires):
        if expires > draft.now:
            draft.timers[job.id] = expires
        else:
            withdraw(draft, job, "It has expired.")
            give_up(draft, job, e.Fault("denied", "Nobody approved the call in time."))
    elif job.phase == "scheduled" and not state.held:
        draft.timers[job.id] = job.due
        if job.due <= draft.now:
            return True
    _pass_slots_on(draft, job)
    return False


def first_ready(draft: Draft) -> str | None:
    """The first job that the decision has made ready, and has not passed to other workers."""
    ready = (job for job, due in draft.timers.items() if NOW <= due <= draft.now)
    return next((job for job in ready if job != PLAN and job not in draft.routes), None)


def claim_next(draft: Draft, claim_job: Callable[[str], Call | None]) -> Call | None:
    """Go on from a decision with the first job that it leads to, past a few that turn out to need no call."""
    for _ in range(_LONGEST_GOING_ON):
        conclude(draft)
        if (job := first_ready(draft)) is None:
            return None
        if call := claim_job(job):
            return call
    return None


def _pass_slots_on(draft: Draft, job: Job, keeping: str | None = None) -> None:
    for tool in sorted(job.lines - {keeping}):
        Slots(draft, tool).pass_on(job)


def claim(draft: Draft, job_id: str, gate: Gate, token: str, lease: float) -> Call | None:
    """Commit to the job's next call, or decide what becomes of the job instead."""
    if not is_due(draft, job_id):
        return None
    job = draft.state.jobs[job_id]
    call = keeping = None
    try:
        call = _Attempt(draft, job, gate, token, lease).make()
    except BadReference as error:
        give_up(draft, job, e.Fault("invalid_args", str(error)))
    except Refusal as refusal:
        if refusal.fault.kind == "invalid_args" and job.amendment and not (job.uncertain or job.undoes):
            escalate(draft, job, "failed", refusal.fault)  # a reviewer's typo must not end the plan
        else:
            give_up(draft, job, refusal.fault)
    except Blocked as blocked:
        wait(draft, job, blocked)
        keeping = blocked.tool if blocked.in_line and job.blocked_since else None
    if job_id not in draft.routes:
        _pass_slots_on(draft, job, keeping)
    return call


@dataclass
class _Attempt:
    draft: Draft
    job: Job
    gate: Gate
    token: str
    lease: float

    def make(self) -> Call | None:
        draft, job = self.draft, self.job
        if job.purpose == "call" and not draft.world.has_room():  # a lookup is about a call that is made already
            raise Blocked("room in the store", job.label, draft.now + _WHILE_FULL, endless=True)
        if job.is_step and job.tool is None and not beginning.leads_to_a_call(draft, job, self.gate):
            return None
        if fanout.holds_back(draft, job) or routing.forwards(draft, job, self.gate):
            return None
        if job.purpose != "call":
            return self.check()
        if findings.void_if_outlived(draft, job):
            return None
        if job.uncertain:
            return self.repeat()
        if job.is_ask:
            return self.ask(draft.state.jobs[job.step_id])
        return self.undo(draft.state.jobs[job.undoes]) if job.undoes else self.call()

    def call(self) -> Call | None:
        """The step's own call, or its fallback's."""
        draft, job = self.draft, self.job
        tool, args = draft.state.pins[job.wanted.tool or ""], job.wanted.args
        try:
            args = draft.value(data) if (data := job.amendment or job.given) else resolve(args, plan_scope(draft, job))
        finally:
            self._prepare(tool, args)  # even when a reference has no value, so that a person sees what to amend
        facts = self._describe(tool)
        admission = self._admit(tool, args)
        if job.given:
            turn.recheck(draft, job)
        why = admission.needs_approval or (job.step.requires_approval and "The plan asks for approval.")
        if why and not self._approved():
            ask(draft, job, "approval", why)
            return None
        self._await_writes_of(job)
        if not sharing.is_first(draft, self.gate, job, tool, args):
            return None
        return self._send(tool, args, facts, costs=admission.costs)

    def ask(self, step: Job) -> Call:
        """An agent's request to its model. The conversation is not stored, since the journal gives it."""
        draft, agent, model = self.draft, step.step.agent, self.job.step.tool
        assert agent and model
        self._prepare(model, {})
        facts = self._describe(model)
        for action in agent.allowed_actions:
            self._describe(draft.state.pins[action])
        usage = usage_of(step).model_dump()
        self.gate.admit_request(Request(model, usage, draft.state.plan_id, step.id, draft.state.principal))
        return self._send(model, so_far(draft, step, agent), facts)

    def undo(self, write: Job) -> Call | None:
        """The call that takes a write back. It is the operator's own, so it meets no rule and no budget."""
        draft, job = self.draft, self.job
        assert write.tool
        if (tool := self._describe(write.tool).undo) is None:
            flow.finish(draft, job, e.Ended(job.id, "skipped"))
            return None
        facts, args = self._describe(tool), draft.value(job.amendment)
        try:
            args = self.gate.follow_up(write.tool, "undo", effect_scope(draft, write)) if args is None else args
        finally:
            self._prepare(tool, {} if args is None else args)
        self.gate.check_arguments(tool, args)
        if (objection := records.objection_to_undoing(draft, write)) and not self._approved():
            ask(draft, job, "approval", f"{objection} Undo it all the same?")
            return None
        self._await_writes_of(write)
        self._await_writes_of(job)
        return self._send(tool, args, facts)

    def repeat(self) -> Call | None:
        """The call whose outcome is unknown, once more and unchanged, if that is safe."""
        draft, job = self.draft, self.job
        assert job.sent
        tool, args = job.sent.tool, draft.value(job.sent.args)
        facts = self._describe(tool)
        safe_for = repeatable_until(draft, job) - draft.now
        if job.undoes:
            self.gate.check_arguments(tool, args)
        elif self._admit(tool, args).needs_approval and not self._approved():  # by a rule that is new
            safe_for = 0
        # A repeat may be the one that takes effect, which whoever has stopped the plan does not want.
        if safe_for <= 0 or (draft.state.stopping and draft.state.stopping.by and not draft.state.undo_order):
            give_up(draft, job, job.cause_of_doubt)
            return None
        return self._send(tool, args, facts, key=job.sent.key, within=safe_for)

    def check(self) -> Call | None:
        """The lookup or the verification of the job's call."""
        draft, job = self.draft, self.job
        assert job.tool
        subject = self._describe(job.tool)
        tool = subject.lookup if job.purpose == "lookup" else subject.verify
        if tool is None:
            kind = job.error.kind if job.error else "error"
            escalate_doubt(draft, job, e.Fault(kind, f"{name_of(job.tool)} has no {job.purpose} to find out with."))
            return None
        if job.purpose == "lookup":
            self._await_writes_of(job)
            if (settled_at := outcomes.quiet_at(draft, job) + subject.settle) > draft.now:
                draft.emit(e.Scheduled(job.id, "lookup", settled_at, "lookup"))
                return None
        facts = self._describe(tool)
        args = self.gate.follow_up(job.tool, job.purpose, effect_scope(draft, job))
        self.gate.check_arguments(tool, args)
        return self._intend(e.Intent(self.token, tool, digest(args), job.misses + 1, job.purpose), args, facts.timeout)

    def _prepare(self, tool: str, args: Json) -> None:
        if (tool, name := digest(args)) != (self.job.tool, self.job.args):
            self.draft.values[name] = args
            self.draft.emit(e.Prepared(self.job.id, tool, name))

    def _describe(self, tool: str) -> Facts:
        return describe(self.draft, self.gate, tool)

    def _admit(self, tool: str, args: Json) -> Admission:
        state = self.draft.state
        self.gate.check_arguments(tool, args)
        return self.gate.admit(Request(tool, args, state.plan_id, self.job.id, state.principal))

    def _approved(self) -> bool:
        return self.job.approved == (self.job.tool, self.job.args)

    def _await_writes_of(self, job: Job) -> None:
        assert job.tool
        if outcomes.quiet_at(self.draft, job) > self.draft.now:
            raise Blocked("an earlier call that still runs", job.tool)

    def _send(
        self,
        tool: str,
        args: Json,
        facts: Facts,
        *,
        key: str | None = None,
        within: float = NEVER,
        costs: tuple[Cost, ...] | None = None,
    ) -> Call:
        job, name = self.job, digest(args)
        key = key or digest([self.draft.state.nonce, job.id, tool, name, job.key_generation])
        intent = e.Intent(self.token, tool, name, job.attempts + 1, "call", facts.effect, key, job.claims)
        timeout = job.step.timeout.total_seconds() if job.step.timeout else facts.timeout
        return self._intend(intent, args, timeout, within, costs)

    def _intend(
        self, intent: e.Intent, args: Json, timeout: float, within: float = NEVER, costs: tuple[Cost, ...] | None = None
    ) -> Call:
        draft, job = self.draft, self.job
        assert job.tool
        if not self.gate.serves(draft.state.facts[intent.tool].queue):  # the journal named another companion
            raise Blocked(f"a worker for {intent.tool}", intent.tool)
        throttles.pass_all(draft, job, intent, costs)
        draft.emit(e.Intended(job.id, intent))
        draft.timers[job.id] = draft.leases[intent.token] = draft.now + self.lease
        return Call(
            plan_id=draft.state.plan_id,
            job=job.id,
            step_id=job.step_id,
            intent=intent,
            args=args,
            timeout=timeout,
            send_within=min(self.lease, within),
            subject=job.tool,
            scope={} if intent.purpose == "call" else effect_scope(draft, job),
            nonce=draft.state.nonce,
            trace=draft.state.trace,
            correlation_id=draft.state.plan.correlation_id,
            principal=draft.state.principal,
            approved=self._approved(),
            answer=draft.value(job.answer),
        )
