"""Waking a job: whether it may call now, and the intent that is committed before it does."""

from dataclasses import dataclass

from planward.contracts.durations import spell_duration
from planward.contracts.references import BadReference, as_text, resolve
from planward.contracts.values import Json, digest
from planward.machine import breaker, flow, outcomes, records
from planward.machine import events as e
from planward.machine.draft import NEVER, Draft
from planward.machine.facts import Facts, name_of
from planward.machine.failures import escalate_doubt, give_up, repeatable_until
from planward.machine.ports import Call, Gate, Refusal
from planward.machine.scope import effect_scope, plan_scope
from planward.machine.state import Job

_DEFAULT_MAX_WAIT = 3600


@dataclass
class _Blocked(Exception):
    """The call has to wait, and uses no attempt for it. With no `until`, nobody knows for how long."""

    on: str
    tool: str
    until: float | None = None


def is_due(draft: Draft, job_id: str) -> bool:
    """Whether the job is ready to be claimed. If not, its timer is set to when it will next need a look."""
    if job_id not in draft.state.jobs:
        draft.timers[job_id] = NEVER
        return False
    job = draft.state.jobs[job_id]
    if job.running:
        if (until := draft.world.lease_until(job.running.token)) > draft.now:
            draft.timers[job.id] = until
        else:
            outcomes.expire(draft, job)
        return False
    if job.phase == "scheduled" and job.due <= draft.now:
        return True
    draft.timers[job.id] = job.due if job.phase == "scheduled" else NEVER
    return False


def claim(draft: Draft, job_id: str, gate: Gate, token: str, lease: float) -> Call | None:
    """Commit to the job's next call, or decide what becomes of the job instead."""
    if not is_due(draft, job_id):
        return None
    job = draft.state.jobs[job_id]
    attempt = _Attempt(draft, job, gate, token, lease)
    try:
        return attempt.call() if job.purpose == "call" else attempt.check()
    except BadReference as error:
        give_up(draft, job, e.Fault("invalid_args", str(error)))
    except Refusal as refusal:
        give_up(draft, job, refusal.fault)
    except _Blocked as blocked:
        _wait(draft, job, blocked)
    return None


def _wait(draft: Draft, job: Job, blocked: _Blocked) -> None:
    facts = draft.state.facts.get(blocked.tool)
    max_wait = facts.max_wait if facts else _DEFAULT_MAX_WAIT
    waited = draft.now - (job.blocked_since or draft.now)
    if waited >= max_wait:
        give_up(draft, job, e.Fault("unavailable", f"Waited {spell_duration(max_wait)} for {blocked.on}."))
        return
    due = min(blocked.until or draft.now + min(max(0.1, waited / 4), 5), draft.now + max_wait - waited)
    if job.waiting_on == blocked.on:
        draft.timers[job.id] = due  # nothing new for the journal
    else:
        draft.emit(e.Scheduled(job.id, job.purpose, due, blocked.on, blocked=True))


@dataclass
class _Attempt:
    draft: Draft
    job: Job
    gate: Gate
    token: str
    lease: float

    def call(self) -> Call | None:
        """The job's own call."""
        draft, job = self.draft, self.job
        tool, args = self._prepare()
        facts = self._describe(tool)
        send_within = self.lease
        if job.uncertain:
            send_within = min(send_within, repeatable_until(draft, job) - draft.now)
            if send_within <= 0:
                give_up(draft, job, job.error or e.Fault("error", "The outcome of the call is unknown."))
                return None
        self.gate.admit(tool, args)
        if not job.uncertain:
            self._await_earlier_writes(tool)
            records.stake(draft, job, self._claims(tool, args))
            if record := records.rival(draft, job):
                self._defer_to(record, tool)
                return None
        # A repeat under doubt carries the first call's key, since only that makes it safe.
        fresh_key = digest([draft.state.nonce, job.id, tool, digest(args), job.key_generation])
        key = job.sent.key if job.uncertain and job.sent else fresh_key
        intent = e.Intent(self.token, tool, digest(args), job.attempts + 1, "call", facts.effect, key, job.claims)
        timeout = job.step.timeout.total_seconds() if job.step.timeout else facts.timeout
        return self._intend(intent, args, timeout, send_within)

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
            self._await_earlier_writes(job.tool)
            if (settled_at := outcomes.quiet_at(draft, job) + subject.settle) > draft.now:
                draft.emit(e.Scheduled(job.id, "lookup", settled_at, "lookup"))
                return None
        facts = self._describe(tool)
        args = self.gate.follow_up(job.tool, job.purpose, effect_scope(draft, job))
        intent = e.Intent(self.token, tool, digest(args), job.misses + 1, job.purpose)
        return self._intend(intent, args, facts.timeout, self.lease)

    def _prepare(self) -> tuple[str, Json]:
        draft, job = self.draft, self.job
        if job.uncertain and job.sent:
            return job.sent.tool, draft.value(job.sent.args)
        wanted = job.step.fallback if job.primary and job.step.fallback else job.step
        tool, args = draft.state.pins[wanted.tool], wanted.args
        try:
            args = draft.value(job.amendment) if job.amendment else resolve(args, plan_scope(draft))
        finally:
            # Noted even when a reference has no value, so that a person sees what to amend.
            if (tool, digest(args)) != (job.tool, job.args):
                draft.emit(e.Prepared(job.id, tool, draft.keep(args)))
        return tool, args

    def _describe(self, tool: str) -> Facts:
        facts = self.gate.facts(tool)
        if facts is None:
            raise _Blocked(f"a worker that has {tool}", tool)
        if facts != self.draft.state.facts.get(tool):
            self.draft.emit(e.Described(tool, facts))
        return facts

    def _await_earlier_writes(self, tool: str) -> None:
        if outcomes.quiet_at(self.draft, self.job) > self.draft.now:
            raise _Blocked("an earlier call that still runs", tool)

    def _claims(self, tool: str, args: Json) -> tuple[e.Claim, ...]:
        """One record covers a step and its fallback. The fallback's tool may have a key of its own besides."""
        draft, job = self.draft, self.job
        if not job.primary:
            return self._claim_of_step(tool, args)
        first_tool, first_args = job.primary[0], draft.value(job.primary[1])
        self._describe(first_tool)
        claims = self._claim_of_step(first_tool, first_args)
        if claims and first_args == job.step.args:
            resolve(first_args, plan_scope(draft))  # arguments that never had a value name no effect
        return claims + tuple(
            own for own in self._claim_of_tool(tool, args) if own.record not in {c.record for c in claims}
        )

    def _claim_of_tool(self, tool: str, args: Json) -> tuple[e.Claim, ...]:
        key = self.gate.operator_key(tool, args)
        return () if key is None else (records.claim_on(tool, key, "operator", args),)

    def _claim_of_step(self, tool: str, args: Json) -> tuple[e.Claim, ...]:
        if (claims := self._claim_of_tool(tool, args)) or not self.job.step.idempotency_key:
            return claims
        key = as_text(resolve(self.job.step.idempotency_key, plan_scope(self.draft)))
        return (records.claim_on(tool, key, "step", args),)

    def _defer_to(self, record: dict[str, Json], tool: str) -> None:
        draft, job = self.draft, self.job
        if record["state"] == "held":
            raise _Blocked(f"plan {record['plan_id']}, which holds the idempotency key", tool)
        if record["state"] == "done":
            verified = None if record["verified"] is None else draft.keep(record["verified"])
            ended = e.Ended(job.id, "success", draft.keep(record["output"]), deduplicated=True, verified=verified)
            flow.finish(draft, job, ended)
            return
        self._describe(record["calls"][-1]["tool"])
        records.inherit(draft, job, record)
        give_up(draft, job, e.Fault("error", f"Plan {record['plan_id']} made this call, with an unknown outcome."))

    def _intend(self, intent: e.Intent, args: Json, timeout: float, send_within: float) -> Call:
        draft, job = self.draft, self.job
        assert job.tool
        if (until := breaker.closed_at(draft, intent.tool)) > draft.now:
            raise _Blocked(f"the circuit breaker of {name_of(intent.tool)}", intent.tool, until)
        breaker.pass_through(draft, intent.tool, intent.token)
        draft.emit(e.Intended(job.id, intent))
        draft.timers[job.id] = draft.leases[intent.token] = draft.now + self.lease
        scope = {} if intent.purpose == "call" else effect_scope(draft, job)
        return Call(draft.state.plan_id, job.id, job.id, intent, args, timeout, send_within, job.tool, scope)
