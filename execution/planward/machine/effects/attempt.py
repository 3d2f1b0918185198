"""Waking a job: whether it may call now, and the intent that is committed before it does."""

from collections.abc import Callable
from dataclasses import dataclass

from planward.contracts.equality import with_private
from planward.contracts.references import BadReference, Scope, resolve
from planward.contracts.values import Digest, Json, digest
from planward.machine import events as e
from planward.machine import findings, sharing
from planward.machine.cases import ask, escalate, withdraw
from planward.machine.effects import arguments, idempotency, outcomes
from planward.machine.effects.retry import escalate_doubt, give_up, repeatable_until
from planward.machine.limits import admission, routing
from planward.machine.limits.concurrency import Semaphore
from planward.machine.plan import scheduler
from planward.machine.plan.conclusion import conclude
from planward.machine.plan.scope import effect_scope, plan_scope
from planward.machine.ports import Admission, Arguments, Call, Cost, Gate, Refusal, Request
from planward.machine.projections import usage_of
from planward.machine.state import PLAN, Job
from planward.machine.steps import for_each, start
from planward.machine.steps.agent import turn
from planward.machine.steps.agent.conversation import so_far
from planward.machine.tool_spec import ToolSpec, name_of
from planward.machine.transaction import NEVER, NOW, Transaction
from planward.machine.waiting import Blocked, describe, wait

_LONGEST_GOING_ON = 8
_WHILE_FULL = 2  # seconds between a job's looks at the store's memory


def is_due(tx: Transaction, job_id: str) -> bool:
    """Whether the job is ready to be claimed. If not, its timer is set to when it will next need a look."""
    state = tx.state
    scheduler.heed_deadline(tx)
    tx.timers[job_id] = NEVER
    if job_id not in state.jobs:
        return False
    job = state.jobs[job_id]
    if job.running:
        if (until := tx.world.lease_until(job.running.token)) > tx.now:
            tx.timers[job.id] = until
        else:
            outcomes.expire(tx, job)
    elif job.escalation_id and (expires := state.escalations[job.escalation_id].expires):
        if expires > tx.now:
            tx.timers[job.id] = expires
        else:
            withdraw(tx, job, "It has expired.")
            give_up(tx, job, e.Fault("denied", "Nobody approved the call in time."))
    elif job.phase == "scheduled" and not state.held:
        tx.timers[job.id] = job.due
        if job.due <= tx.now:
            return True
    _pass_slots_on(tx, job)
    return False


def first_ready(tx: Transaction) -> str | None:
    """The first job that the decision has made ready, and has not passed to other workers."""
    ready = (job for job, due in tx.timers.items() if NOW <= due <= tx.now)
    return next((job for job in ready if job != PLAN and job not in tx.routes), None)


def claim_next(tx: Transaction, claim_job: Callable[[str], Call | None]) -> Call | None:
    """Go on from a decision with the first job that it leads to, past a few that turn out to need no call."""
    for _ in range(_LONGEST_GOING_ON):
        conclude(tx)
        if (job := first_ready(tx)) is None:
            return None
        if call := claim_job(job):
            return call
    return None


def _pass_slots_on(tx: Transaction, job: Job, keeping: str | None = None) -> None:
    for tool in sorted(job.lines - {keeping}):
        Semaphore(tx, tool).pass_on(job)


def claim(tx: Transaction, job_id: str, gate: Gate, token: str, lease: float) -> Call | None:
    """Commit to the job's next call, or decide what becomes of the job instead."""
    if not is_due(tx, job_id):
        return None
    job = tx.state.jobs[job_id]
    call = keeping = None
    try:
        call = _Attempt(tx, job, gate, token, lease).make()
    except BadReference as error:
        give_up(tx, job, e.Fault("invalid_args", str(error)))
    except Refusal as refusal:
        if refusal.fault.kind == "invalid_args" and job.amendment and not (job.uncertain or job.undoes):
            escalate(tx, job, "failed", refusal.fault)  # a reviewer's typo must not end the plan
        else:
            give_up(tx, job, refusal.fault)
    except Blocked as blocked:
        wait(tx, job, blocked)
        keeping = blocked.tool if blocked.in_line and job.blocked_since else None
    if job_id not in tx.routes:
        _pass_slots_on(tx, job, keeping)
    return call


@dataclass
class _Attempt:
    tx: Transaction
    job: Job
    gate: Gate
    token: str
    lease: float

    def make(self) -> Call | None:
        tx, job = self.tx, self.job
        if job.purpose == "call" and not tx.world.has_room():  # a lookup is about a call that is made already
            raise Blocked("room in the store", job.label, tx.now + _WHILE_FULL, endless=True)
        if job.is_step and job.tool is None and not start.leads_to_a_call(tx, job, self.gate):
            return None
        if for_each.holds_back(tx, job) or routing.forwards(tx, job, self.gate):
            return None
        if job.purpose != "call":
            return self.check()
        if findings.void_if_outlived(tx, job):
            return None
        if job.uncertain:
            return self.repeat()
        if job.is_ask:
            return self.ask(tx.state.jobs[job.step_id])
        return self.undo(tx.state.jobs[job.undoes]) if job.undoes else self.call()

    def call(self) -> Call | None:
        """The step's own call, or its fallback's."""
        tx, job = self.tx, self.job
        tool, given = tx.state.pins[job.wanted.tool or ""], job.wanted.args
        try:
            given = tx.value(data) if (data := job.amendment or job.given) else resolve(given, plan_scope(tx, job))
        except BadReference:
            self._prepare(tool, given)  # so that a person sees what to amend
            raise
        args = self._read(tool, given)
        admission = self._admit(tool, args)
        if job.given and (ended := turn.recheck(tx, self.gate, job, args)):
            scheduler.finish(tx, job, ended)
            return None
        why = admission.needs_approval or (job.step.requires_approval and "The plan asks for approval.")
        if why and not job.is_approved:
            ask(tx, job, "approval", why)
            return None
        self._await_writes_of(job)
        if not sharing.is_first(tx, self.gate, job, tool, args):
            return None
        return self._send(args, costs=admission.costs)

    def ask(self, step: Job) -> Call:
        """An agent's request to its model. The conversation is not stored, since the journal gives it."""
        tx, agent, model = self.tx, step.step.agent, self.job.step.tool
        assert agent and model
        self._prepare(model, {})
        self._describe(model)
        for action in agent.allowed_actions:
            self._describe(tx.state.pins[action])
        usage = usage_of(step).model_dump()
        self.gate.admit_request(Request(model, usage, tx.state.plan_id, step.id, tx.state.principal))
        request = so_far(tx, step, agent)
        return self._send(Arguments(request, request))

    def undo(self, write: Job) -> Call | None:
        """The call that takes a write back. It is the operator's own, so it meets no rule and no budget."""
        tx, job = self.tx, self.job
        assert write.tool
        if (tool := self._describe(write.tool).undo) is None:
            scheduler.finish(tx, job, e.Ended(job.id, "skipped"))
            return None
        self._describe(tool)
        try:
            given, keeping = (tx.value(job.amendment), None) if job.amendment else self._follow_up(write, "undo")[:2]
        except (BadReference, Refusal):
            self._prepare(tool, {})
            raise
        args = self._read(tool, given, keeping)
        if (objection := idempotency.objection_to_undoing(tx, write)) and not job.is_approved:
            ask(tx, job, "approval", f"{objection} Undo it all the same?")
            return None
        self._await_writes_of(write)
        self._await_writes_of(job)
        return self._send(args)

    def repeat(self) -> Call | None:
        """The call whose outcome is unknown, once more and unchanged, if that is safe."""
        tx, job = self.tx, self.job
        assert job.sent
        self._describe(job.sent.tool)
        safe_for = repeatable_until(tx, job) - tx.now
        args = arguments.read_again(tx, self.gate, job.prepared)
        if not job.undoes and self._admit(job.sent.tool, args).needs_approval and not job.is_approved:
            safe_for = 0  # the rule is new
        # A repeat may be the one that takes effect, which whoever has stopped the plan does not want.
        if safe_for <= 0 or (tx.state.stopping and tx.state.stopping.by and not tx.state.undo_order):
            give_up(tx, job, job.cause_of_doubt)
            return None
        return self._send(args, key=job.sent.key, within=safe_for)

    def check(self) -> Call | None:
        """The lookup or the verification of the job's call."""
        tx, job = self.tx, self.job
        assert job.tool
        subject = self._describe(job.tool)
        tool = subject.lookup if job.purpose == "lookup" else subject.verify
        if tool is None:
            kind = job.error.kind if job.error else "error"
            escalate_doubt(tx, job, e.Fault(kind, f"{name_of(job.tool)} has no {job.purpose} to find out with."))
            return None
        if job.purpose == "lookup":
            self._await_writes_of(job)
            if (settled_at := outcomes.quiet_at(tx, job) + subject.settle) > tx.now:
                tx.emit(e.Scheduled(job.id, "lookup", settled_at, "lookup"))
                return None
        spec = self._describe(tool)
        given, keeping, scope = self._follow_up(job, job.purpose)
        if tx.state.redacted:
            arguments.require_unredacted(given)
        args = self.gate.read(tool, given, keeping, legacy=tx.state.is_legacy)
        intent = e.Intent(self.token, tool, digest(given), job.misses + 1, job.purpose)
        return self._intend(intent, args, spec.timeout, scope=scope)

    def _follow_up(self, job: Job, role: str) -> tuple[Json, Json, Scope]:
        """What to give the follow-up of the job's call, the values that it must keep, and what its condition reads."""
        sent, scope = arguments.recall(self.tx, self.gate, job.prepared), effect_scope(self.tx, job)
        if role == "lookup" and not sent.is_read:
            raise Refusal("error", f"{job.label} now refuses the arguments, so it is not known what to look for.")
        given, keeping = self.gate.follow_up(job.prepared.tool, role, sent, scope, legacy=self.tx.state.is_legacy)
        return given, keeping, {**scope, "args": sent.value}

    def _read(self, tool: str, given: Json, keeping: Json = None) -> Arguments:
        args, name = None, digest(given)
        try:
            self._describe(tool)
            args = arguments.read(self.tx, self.gate, self.job, tool, given, name, keeping)
        finally:
            self._prepare(tool, given, name, args)  # even if they are refused, so that a person sees what to amend
        return args

    def _prepare(self, tool: str, given: Json, name: Digest | None = None, args: Arguments | None = None) -> None:
        tx, job, name = self.tx, self.job, name or digest(given)
        is_known = (tool, name) == (job.tool, job.args)
        value = job.value if is_known else None
        if args:
            value = "" if (value := digest(stored := with_private(args.value))) == name else value
        if not is_known or value != job.value:
            tx.values |= {name: given} | ({value: stored} if args and value else {})
            tx.emit(e.Prepared(job.id, tool, name, value))

    def _describe(self, tool: str) -> ToolSpec:
        return describe(self.tx, self.gate, tool)

    def _admit(self, tool: str, args: Arguments) -> Admission:
        state = self.tx.state
        return self.gate.admit(Request(tool, args.value, state.plan_id, self.job.id, state.principal))

    def _await_writes_of(self, job: Job) -> None:
        assert job.tool
        if outcomes.quiet_at(self.tx, job) > self.tx.now:
            raise Blocked("an earlier call that still runs", job.tool)

    def _send(
        self, args: Arguments, *, key: str | None = None, within: float = NEVER, costs: tuple[Cost, ...] | None = None
    ) -> Call:
        """The call that the job has prepared."""
        job, spec = self.job, self.tx.spec(self.job)
        tool, name = job.prepared.tool, digest(args.given) if job.is_ask else job.prepared.args
        key = key or digest([self.tx.state.nonce, job.id, tool, name, job.key_generation])
        intent = e.Intent(self.token, tool, name, job.attempts + 1, "call", spec.effect, key, job.claims, job.value)
        timeout = job.step.timeout.total_seconds() if job.step.timeout else spec.timeout
        return self._intend(intent, args, timeout, within, costs)

    def _intend(
        self,
        intent: e.Intent,
        args: Arguments,
        timeout: float,
        within: float = NEVER,
        costs: tuple[Cost, ...] | None = None,
        scope: Scope | None = None,
    ) -> Call:
        tx, job = self.tx, self.job
        assert job.tool
        if not self.gate.serves(tx.state.specs[intent.tool].queue):  # the journal named another companion
            raise Blocked(f"a worker for {intent.tool}", intent.tool)
        admission.pass_all(tx, job, intent, costs)
        tx.emit(e.Intended(job.id, intent))
        tx.timers[job.id] = tx.leases[intent.token] = tx.now + self.lease
        return Call(
            plan_id=tx.state.plan_id,
            job=job.id,
            step_id=job.step_id,
            intent=intent,
            args=args.given,
            timeout=timeout,
            send_within=min(self.lease, within),
            subject=job.tool,
            scope=scope or {"args": args.value},
            nonce=tx.state.nonce,
            trace=tx.state.trace,
            correlation_id=tx.state.plan.correlation_id,
            principal=tx.state.principal,
            approved=job.is_approved,
            answer=tx.value(job.answer),
            for_tool=args.for_tool,
            is_legacy=tx.state.is_legacy,
            repeats_legacy=job.uncertain and job.value is None and intent.purpose == "call",
        )
