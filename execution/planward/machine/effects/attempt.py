"""Waking a job: whether it may call now, and the intent that is committed before it does."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from planward.contracts.equality import with_private, without_generated
from planward.contracts.references import BadReference, Scope, resolve
from planward.contracts.values import Digest, Json, digest
from planward.machine import approvals
from planward.machine import events as e
from planward.machine.effects import (
    arguments,
    idempotency,
    inheritance,
    lookalikes,
    outcomes,
    repeats,
    rewinds,
    ruling,
    transitions,
)
from planward.machine.effects.consequences import act_on, carry_out, give_up
from planward.machine.effects.transitions import Evidence, Saw, Then
from planward.machine.escalations import ask, escalate, withdraw
from planward.machine.job import PLAN, Job, Scheduled
from planward.machine.limits import admission, budgets, routing
from planward.machine.plan import scheduler
from planward.machine.plan.conclusion import conclude
from planward.machine.plan.graph import steps_named_in
from planward.machine.plan.inbox import INBOX
from planward.machine.plan.scope import plan_scope
from planward.machine.ports import Admission, Arguments, Blocked, Call, Cost, Gate, Proposal, Refusal
from planward.machine.projections import usage_of
from planward.machine.steps import for_each, group, start
from planward.machine.steps.agent import session, turn
from planward.machine.steps.agent.conversation import so_far
from planward.machine.tool_spec import ToolSpec, name_of
from planward.machine.transaction import NEVER, NOW, Transaction

_Costs = tuple[Cost, ...] | None  # None leaves the job's charges as they are
_MOST_WITHOUT_A_CALL = 8  # jobs in one commit, such as skipped steps. The rest get wake-ups.
_WHILE_FULL = 2  # seconds between a job's looks at the store's memory
_WHILE_CHECKED = 0.5  # and at whether the store takes writes again


def is_due(tx: Transaction, job_id: str) -> bool:
    """Whether the job is ready for an attempt. If not, its timer is set to when it will next need a look."""
    state = tx.state
    scheduler.heed_deadline(tx)
    tx.timers[job_id] = NEVER
    if job_id not in state.jobs:
        admission.run_errand(tx, job_id)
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
    elif isinstance(job.phase, Scheduled) and not state.held:
        tx.timers[job.id] = job.phase.due
        if job.phase.due <= tx.now:
            return True
    admission.pass_on(tx, job)
    return False


def begin(tx: Transaction, job_id: str, gate: Gate, token: str, lease: float) -> Call | None:
    """Commit to the job's next call under the lease `token`, or decide what becomes of the job instead."""
    if not is_due(tx, job_id):
        return None
    job, call, queued_for = tx.state.jobs[job_id], None, None
    try:
        try:
            call = _Attempt(tx, job, gate, token, lease).make()
        except Blocked as blocked:
            admission.wait(tx, job, blocked)
            queued_for = blocked.tool if blocked.queued else None
    except BadReference as error:
        give_up(tx, job, e.Fault("invalid_args", str(error)))
    except Refusal as refusal:
        if _returns_to_its_reviewer(job, refusal.fault):
            escalate(tx, job, "failed", refusal.fault)
        else:
            give_up(tx, job, refusal.fault)
    if job_id not in tx.routes:
        admission.pass_on(tx, job, but_for=queued_for)
    return call


def _returns_to_its_reviewer(job: Job, fault: e.Fault) -> bool:
    """A reviewer's typo, or an amendment that is not allowed, must not end the plan."""
    if not job.request.amendment or job.uncertain or job.undoes:
        return False
    amendments = job.request.amendments
    return fault.kind == "invalid_args" or (fault.kind == "denied" and bool(amendments) and amendments[-1].returns)


def begin_next(tx: Transaction, begin_job: Callable[[str], Call | None]) -> Call | None:
    """Go on, in the same commit, with the first job that the decision has made ready for this worker."""
    for _ in range(_MOST_WITHOUT_A_CALL):
        conclude(tx)
        if tx.shared(INBOX + tx.state.plan_id):  # stops that have waited for the plan's acceptance
            return None
        ready = (job for job, due in tx.timers.items() if NOW <= due <= tx.now and job != PLAN and job not in tx.routes)
        if (job := next(ready, None)) is None:
            return None
        if call := begin_job(job):
            return call
    return None


@dataclass
class _Attempt:
    tx: Transaction
    job: Job
    gate: Gate
    token: str
    lease: float

    def make(self) -> Call | None:
        tx, job = self.tx, self.job
        if job.purpose == "call" and not tx.world.has_room():  # lookups go on, since they only settle what was sent
            raise Blocked("room in the store", job.label, tx.now + _WHILE_FULL, endless=True)
        if job.step.compute and self._is_full():
            return None
        if job.tool is None and not start.leads_to_a_call(tx, job, self.gate):
            return None
        if job.purpose == "wait":  # its write is made, and an earlier attempt may yet land
            self._await_writes_of(job)
            act_on(tx, job, Evidence(Saw.DONE, output=job.output))
            return None
        if job.uncertain and tx.world.may_write() and self._takes_over():
            return None
        if for_each.holds_back(tx, job) or routing.forwards(tx, job, self.gate):
            return None
        if job.purpose != "call":
            return self.check()
        if outcomes.doubt_again(tx, job):
            return None
        if job.uncertain:
            return self.repeat()
        if not job.undoes and self._is_full():
            return None
        if job.is_ask:
            return self.ask(tx.state.jobs[job.step_id])
        return self.undo(tx.state.jobs[job.undoes]) if job.undoes else self.call()

    def _is_full(self) -> bool:
        if is_full := self.tx.world.has_stored((limits := self.gate.limits()).stored_size):
            full = f"The plan has stored as many bytes as it may. {limits.stated('stored_size')}"
            escalate(
                self.tx, self.job, "failed", e.Fault("too_large", f"{full} Raise it, restart the workers, and retry.")
            )
        return is_full

    def call(self) -> Call | None:
        """The step's own call, or its fallback's."""
        tx, job = self.tx, self.job
        if job.step.steps and not job.request.primary:
            if not self._falls_back_again():
                group.begin(tx, job)
            return None
        tool, data = tx.state.pins[job.wanted.tool or ""], job.request.amendment or job.given
        try:
            given = tx.value(data) if data else resolve(job.wanted.args, plan_scope(tx, job))
        except BadReference:
            self._prepare(tool, job.wanted.args)  # so that a person sees what to amend
            raise
        args = self._read(tool, given)
        if self._joins_another(args) or self._takes_over():
            return None
        if job.step.poll and not job.request.primary and tx.spec(job).effect != "read":  # it was, on acceptance
            raise Refusal("invalid_args", f"Only a read can be polled, and {job.label} is none any more.")
        if inheritance.take(tx, self.gate, job, args):
            if job.is_applied:
                scheduler.finish(tx, job, e.Ended(job.id, "success", deduplicated=True))
            else:
                give_up(tx, job, e.Fault("error", "An earlier plan made this call, with an unknown outcome."))
            return None
        if tx.spec(job).effect != "read":
            lookalikes.refuse_if_fallen_back(tx, job)
        granted = self._admit(args)
        if job.given and (ended := turn.recheck(tx, self.gate, job, args)):
            scheduler.finish(tx, job, ended)
            return None
        rules = ruling.for_call(tx, self.gate, job, granted.rules)
        by_the_plan = "The plan asks for approval." if job.step.requires_approval and not rules else None
        if self._asks_for_approval(rules, by_the_plan, lookalikes.reason_to_ask(tx, self.gate, job, args)):
            return None
        if tx.spec(job).procedure:
            group.begin(tx, job)
            return None
        self._await_writes_of(job)
        return self._send(args, costs=granted.costs) if self._is_first(tool, args) else None

    def _asks_for_approval(self, rules: tuple[e.Rule, ...], *other_reasons: str | None) -> bool:
        tx, job = self.tx, self.job
        if not ((rules and approvals.needed(tx.state, job, rules)) or (any(other_reasons) and not job.is_approved)):
            return False
        ask(tx, job, "approval", " ".join(filter(None, [approvals.question(rules), *other_reasons])), rules)
        return True

    def _joins_another(self, args: Arguments) -> bool:
        """Whether the job is a single call that repeats an earlier one."""
        tx, job = self.tx, self.job
        if not tx.state.call or job.within:
            return False
        if tx.spec(job).effect != "read":
            self._await_the_store()
        if joined := repeats.recognise(tx, args, self.gate.repeat_window()):
            tx.emit(joined)
            repeated = e.Fault("repeated", f"It repeats the call of plan {joined.plan_id}, which has the result.")
            scheduler.stop(tx, e.Stopping("cancelled", repeated))
        return joined is not None

    def _falls_back_again(self) -> bool:
        """Whether this very group has had its fallback called, by an earlier plan or before a rewind."""
        tx, job = self.tx, self.job
        if not job.step.fallback:
            return False
        self._await_the_store()
        if not (tx.state.inheritance or rewinds.has_put_back(tx)):
            return False
        call = arguments.call_of_group(tx, job)
        if has_fallen_back := bool(any(tx.state.inherited(*call)) or rewinds.put_back_for(tx, job, *call)):
            tx.emit(e.FellBack(job.id))
            tx.emit(e.Scheduled(job.id))
        return has_fallen_back

    def _takes_over(self) -> bool:
        """Whether the store had lost the job's write, and a worker has put it back."""
        tx, job = self.tx, self.job
        if not job.uncertain and self._describe(job.prepared.tool).effect == "read" and not job.step.fallback:
            return False
        if not job.uncertain and tx.spec(job).procedure and not job.step.fallback:
            return False
        self._await_the_store()
        if seen := rewinds.take_over(tx, job):
            self._describe(seen.inherited[-1].tool)
            if job.purpose != "call":  # so that the call is looked up afresh
                tx.emit(e.Scheduled(job.id))
            act_on(tx, job, seen)
        return seen is not None

    def _may_have_been_sent(self, intent: e.Intent, args: Arguments, costs: _Costs) -> bool:
        """Whether the store may have lost this write, with no worker to put it back. If so it is in doubt."""
        tx, job = self.tx, self.job
        if not tx.shared(rewinds.REWINDS):
            return False
        is_generated = without_generated(args.value) != with_private(args.value)
        if not (seen := rewinds.doubt(tx, job, intent, is_generated=is_generated)):
            return False
        then = transitions.advance(tx, job, seen)
        if costs is not None:
            budgets.reserve(tx, job, costs)  # if that is refused, the write is settled and not repeated
        carry_out(tx, job, then, seen)
        return True

    def _await_the_store(self) -> None:
        if not self.tx.world.may_write():
            until = self.tx.now + _WHILE_CHECKED
            raise Blocked("the workers to check the store after its restart", self.job.label, until, endless=True)

    def _is_first(self, tool: str, args: Arguments) -> bool:
        """Whether the effect is this job's to make. If another plan has its key, it waits or takes the result."""
        tx, job = self.tx, self.job
        try:
            idempotency.hold(tx, job, idempotency.claims_of(tx, self.gate, job, tool, args))
        except idempotency.Unsearchable:
            why = "Planward 0.1 may have made this call: its key has a set too large to look for in every order."
            ask(tx, job, "approval", f"{why} Make it all the same?")
            return False
        if (record := idempotency.rival(tx, job)) is None:
            return True
        if record["state"] == "held":
            owner = idempotency.owner_named(tx, record)
            raise Blocked(owner[0].lower() + owner[1:] + idempotency.HOLDS_THE_KEY, tool)
        if record["state"] == "done":
            scheduler.finish(tx, job, idempotency.adopt(tx, job, record))
        else:
            self._describe(record["calls"][-1]["tool"])
            error = e.Fault("error", f"{idempotency.owner_named(tx, record)} made this call, with an unknown outcome.")
            calls = idempotency.inherit(tx, job, record)
            reply = tx.keep(record["output"]) if record["reported"] else None
            seen = Evidence(Saw.INHERITED, output=reply, error=error, inherited=calls, address=record.get("address"))
            act_on(tx, job, seen)
        return False

    def ask(self, step: Job) -> Call | None:
        """An agent's request to its model. The conversation is not stored, since the journal gives it."""
        tx, agent, model = self.tx, step.step.agent, self.job.step.tool
        assert agent and model
        self._prepare(model, {})
        self._describe(model)
        for action in agent.allowed_actions:
            self._describe(tx.state.pins[action])
        session.enter(tx, step, self.job)
        usage = usage_of(step).model_dump()
        self.gate.admit_request(Proposal(model, usage, tx.state.plan_id, step.id, tx.state.principal, tx.state.tenant))
        request = so_far(tx, step, agent)
        return self._send(Arguments(request, request))

    def undo(self, write: Job) -> Call | None:
        """The call that takes a write back. It is the operator's own, so it meets no budget."""
        tx, job = self.tx, self.job
        assert write.tool
        rolling_back = (job.led_by and tx.state.leader_of(job).group) or tx.state
        if rolling_back.undos_begun == 1 and tx.state.tally.may_stand > tx.state.tally.applied:
            # A person may have failed a step whose call still runs.
            for other in tx.state.below(tx.state.leader_of(job)) if job.led_by else tx.state.jobs:
                if transitions.could_overwrite(tx, other):
                    self._await_writes_of(other)
        if (tool := self._describe(write.tool).undo) is None:
            scheduler.finish(tx, job, e.Ended(job.id, "skipped"))
            return None
        self._describe(tool)
        given = keeping = None
        try:
            given, keeping, _ = self._follow_up(write, "undo")
        except (BadReference, Refusal):
            if not job.request.amendment:
                self._prepare(tool, {})
                raise
        is_amended = job.request.amendment not in (None, digest(given))
        if job.request.amendment:
            given, keeping = arguments.amend(tx, self.gate, tool, given, keeping, tx.value(job.request.amendment))
        args = self._read(tool, given, keeping)
        if self._takes_over():
            return None
        rules = ruling.for_undo(tx, self.gate, job, args, is_amended=is_amended)
        objection = idempotency.objection_to_undoing(tx, write, job.led_by)
        if self._asks_for_approval(rules, objection and f"{objection} Undo it all the same?"):
            return None
        self._await_writes_of(write)
        self._await_writes_of(job)
        return self._send(args)

    def repeat(self) -> Call | None:
        """The call whose outcome is unknown, once more and unchanged, if that is safe."""
        tx, job = self.tx, self.job
        assert job.sent
        self._describe(job.sent.tool)
        args = arguments.read_again(tx, self.gate, job.prepared)
        has_a_new_rule = not job.undoes and approvals.needed(tx.state, job, self._admit(args).rules)
        # A repeat may be the one that takes effect, which whoever has stopped the plan does not want.
        is_stopped = tx.state.stopping and tx.state.stopping.by and not tx.state.undo_order
        is_safe = transitions.advance(tx, job, Evidence(Saw.RETRY, at=tx.now)) is Then.SEND
        if has_a_new_rule or is_stopped or not is_safe:
            give_up(tx, job, job.cause_of_doubt)
            return None
        return self._send(args, within=transitions.repeatable_until(tx, job) - tx.now)

    def check(self) -> Call | None:
        """The lookup or the verification of the job's call."""
        tx, job = self.tx, self.job
        assert job.tool
        subject = self._describe(job.tool)
        tool = subject.lookup if job.purpose == "lookup" else subject.verify
        if tool is None:
            kind = job.error.kind if job.error else "error"
            give_up(tx, job, e.Fault(kind, f"{name_of(job.tool)} has no {job.purpose} to find out with."))
            return None
        if job.purpose == "lookup" or transitions.could_overwrite(tx, job):
            self._await_writes_of(job)
        if job.purpose == "lookup" and (settled_at := transitions.quiet_at(tx, job) + subject.settle) > tx.now:
            tx.emit(e.Scheduled(job.id, "lookup", settled_at, "lookup"))
            return None
        spec = self._describe(tool)
        given, keeping, scope = self._follow_up(job, job.purpose)
        if tx.state.redacted:
            arguments.require_unredacted(given)
        args = self.gate.read(tool, given, keeping, legacy=tx.state.is_legacy)
        intent = e.Intent(self.token, tool, digest(given), job.retry.inconclusive + 1, job.purpose)
        return self._intend(intent, args, scope, spec.timeout, NEVER, None)

    def _follow_up(self, job: Job, role: str) -> tuple[Json, Json, Scope]:
        """What to give the follow-up of the job's call, the values that it must keep, and what its condition reads."""
        sent = arguments.recall(self.tx, self.gate, job.prepared)
        scope = {"output": self.tx.value(job.first_output)} | ({"key": job.sent.key} if job.sent else {})
        if role == "lookup" and not sent.is_read:
            raise Refusal("error", f"{job.label} now refuses the arguments, so it is not known what to look for.")
        given, keeping = self.gate.follow_up(job.prepared.tool, role, sent, scope, legacy=self.tx.state.is_legacy)
        return given, keeping, {**scope, "args": sent.value}

    def _read(self, tool: str, given: Json, keeping: Json = None) -> Arguments:
        args, name = None, digest(given)
        try:
            self._describe(tool)
            args = arguments.read(self.tx, self.gate, self.job, tool, given, name, keeping)
            was_approved = self.job.request.approved == (tool, name)
            if was_approved and (old := arguments.outdated(self.tx, self.gate, self.job, args)):
                self.tx.emit(e.Prepared(self.job.id, *old))  # so that the change from it voids its approvals
        finally:
            self._prepare(tool, given, name, args)  # even if they are refused, so that a person sees what to amend
        return args

    def _prepare(self, tool: str, given: Json, name: Digest | None = None, args: Arguments | None = None) -> None:
        tx, job, name = self.tx, self.job, name or digest(given)
        is_known = (tool, name) == (job.tool, job.args)
        value = before = job.prepared.value if is_known else None
        if args:
            value = "" if (value := digest(stored := with_private(args.value))) == name else value
        if not is_known or value != before:
            tx.values |= {name: given} | ({value: stored} if args and value else {})
            tx.emit(e.Prepared(job.id, tool, name, value))

    def _describe(self, tool: str) -> ToolSpec:
        return routing.describe(self.tx, self.gate, tool)

    def _admit(self, args: Arguments) -> Admission:
        return self.gate.admit(ruling.proposal(self.tx.state, self.job, args))

    def _await_writes_of(self, job: Job) -> None:
        assert job.tool
        if transitions.quiet_at(self.tx, job) > self.tx.now:
            raise Blocked("an earlier call that still runs", job.tool)

    def _send(self, args: Arguments, *, within: float = NEVER, costs: _Costs = None) -> Call | None:
        """The call that the job has prepared."""
        job, spec = self.job, self.tx.spec(self.job)
        tool, name = job.prepared.tool, digest(args.given) if job.is_ask else job.prepared.args
        claims, value = job.request.claims, job.prepared.value
        owner = (
            [state.nonce, state.principal]
            if (state := self.tx.state).is_named or not state.is_legacy
            else [state.nonce]
        )
        place = job.id if spec.effect == "read" else rewinds.place_of(self.tx, job.id)
        new_key = digest([*owner, place, tool, name, job.request.key_generation])
        key = (job.uncertain and job.sent and job.sent.key) or new_key
        intent = e.Intent(self.token, tool, name, job.attempts + 1, "call", spec.effect, key, claims, value)
        timeout = job.step.timeout.total_seconds() if job.step.timeout else spec.timeout
        if not job.step.poll or job.request.primary:
            return self._intend(intent, args, {"args": args.value}, timeout, within, costs)
        scope = plan_scope(self.tx, job)  # its conditions are judged after the call, outside any decision
        steps = {name: scope["steps"][name] for name in steps_named_in([job.step.poll.until, job.step.poll.fail_when])}
        known = {**scope, "steps": steps, "callbacks": {}, "args": args.value}
        call = self._intend(intent, args, known, timeout, within, costs)
        return call and replace(call, poll=job.step.poll)

    def _intend(
        self, intent: e.Intent, args: Arguments, scope: Scope, timeout: float, within: float, costs: _Costs
    ) -> Call | None:
        """The one way to a call."""
        tx, job = self.tx, self.job
        assert job.tool
        if not self.gate.serves(tx.state.specs[intent.tool].queue):  # routing went by a spec that has changed since
            raise Blocked(f"a worker for {intent.tool}", intent.tool)
        if intent.effect != "read":
            self._await_the_store()
            if self._may_have_been_sent(intent, args, costs) or not transitions.may_send(tx, job, intent):
                return None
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
            scope=scope,
            nonce=tx.state.nonce,
            trace=tx.state.trace,
            correlation_id=tx.state.plan.correlation_id,
            principal=tx.state.principal,
            tenant=tx.state.tenant,
            approved=job.is_approved,
            answer=tx.value(job.request.answer),
            for_tool=args.for_tool,
            is_legacy=tx.state.is_legacy,
            repeats_legacy=job.uncertain and job.prepared.value is None and intent.purpose == "call",
            address=job.address,
            settles_a_doubt=job.uncertain and intent.purpose != "verify",
        )
