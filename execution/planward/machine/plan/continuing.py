"""A plan that `continues` another, and so makes none of its writes again.

No commit changes two plans, so they take turns:

1. The new plan is accepted, and `ask`s in the old one's inbox. Its steps wait.
2. The old one gives or refuses its `consent`, and is cancelled. From then on nobody can roll it back.
3. When it has ended, the new plan `inherit`s: each write that stands, or may, becomes a job of its own.
4. A call that equals one of those `take`s it in place of being made.

The old plan answers in a shared value, which the new one's commit compares, so no wake-up can be missed.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from planward.contracts.errors import quoted
from planward.contracts.references import BadReference
from planward.contracts.values import Digest
from planward.machine import events as e
from planward.machine.effects import arguments, idempotency, transitions
from planward.machine.job import PLAN, Applied, Inheritance, Job, Prepared, Reported
from planward.machine.limits.routing import describe
from planward.machine.plan import inbox
from planward.machine.ports import Arguments, Blocked, Gate, Refusal
from planward.machine.state import PlanState
from planward.machine.tool_spec import name_of
from planward.machine.transaction import Transaction

_WHILE_A_CALL_RUNS = 1  # seconds between looks


def ask(tx: Transaction) -> None:
    """Raises a Refusal if it is plain already that the plan cannot be continued."""
    state, old = tx.state, _predecessor(tx).state
    if why := _objection(old, state.plan_id):
        raise _refusal(state, why)
    tx.share(_answer_to(state.plan_id), None)  # an earlier plan may have had this id
    inbox.post(tx, old.plan_id, inbox.Stop(command="continue", by=state.plan_id, note=None))


def consent(tx: Transaction, successor: str) -> bool:
    if why := _objection(tx.state, successor):
        _answer(tx, successor, why)
        return False
    tx.emit(e.Continued(successor))
    tell_successor(tx)
    return True


def tell_successor(tx: Transaction) -> None:
    if tx.state.successor and tx.state.ending:
        _answer(tx, tx.state.successor, None)


def inherit(tx: Transaction) -> bool:
    """False until the old plan has ended, and a Refusal if it is not to be continued after all."""
    state = tx.state
    if not (answer := tx.shared(_answer_to(state.plan_id))):
        return False
    try:
        old = _predecessor(tx)
        if why := answer["objection"] or _unstarted(old.state):
            raise _refusal(state, why)
    except Refusal:
        tx.emit(e.Inherited())
        raise
    jobs = [job for job in old.state.jobs if job.may_stand and not job.undoes and job.tool]
    if any(transitions.quiet_at(old, job) > tx.now for job in jobs if job.uncertain):  # a person has given up on it
        raise Blocked("a call that still runs", "", tx.now + _WHILE_A_CALL_RUNS)
    jobs.sort(key=lambda job: job.effect.order if isinstance(job.effect, Applied) else 0)
    _take_on(tx, old, jobs)
    tx.share(_answer_to(state.plan_id), None)
    return True


def take(tx: Transaction, gate: Gate, job: Job, args: Arguments) -> bool:
    """Whether the job's prepared call is one that the plan has inherited. If so, that write is now the job's."""
    state, tool = tx.state, job.prepared.tool
    if not state.inheritance or tx.spec(job).effect not in ("write", "keyed") or tx.spec(job).procedure:
        return False
    if (tool, "") not in state.inherited_by:
        tx.emit(e.InheritanceIndexed(tool, tuple(_meanings(tx, gate, tool))))
    meaning, given = args.digests
    equal = [*_untaken(state, name_of(tool), given), *_untaken(state, tool, meaning)]
    if not (
        source := next((one for one in _untaken(state, name_of(tool), job.id) if one in equal), equal and equal[0])
    ):
        return False
    own: tuple[e.Claim, ...] = ()
    with suppress(BadReference, idempotency.Unsearchable):
        own = idempotency.claims_of(tx, gate, job, tool, args)
    if source.uncertain:
        describe(tx, gate, source.prepared.tool)
    idempotency.hold(tx, job, ())
    tx.emit(e.Took(job.id, source.id))
    idempotency.transfer(tx, job, [state.nonce, source.id])
    tx.emit(e.Claimed(source.id, ()))
    tx.emit(e.Cleared(source.id, "record"))
    theirs = {claim.record for claim in job.request.claims}
    free = (claim for claim in own if claim.record not in theirs and not tx.shared(claim.record))
    idempotency.hold(tx, job, (*job.request.claims, *free))
    return True


def reason_to_ask(tx: Transaction, job: Job) -> str | None:
    """For a call that has taken nothing: it may be an inherited write with a slip in it."""
    state, tool = tx.state, name_of(job.prepared.tool)
    if tx.spec(job).effect in ("write", "keyed") and (sources := _untaken(state, tool, job.id)):
        did = "has called" if sources[0].is_applied else "may have called"
        return f"In an earlier plan this step {did} {tool} with other arguments: see {sources[0].id}. Call it again?"
    return None


def _predecessor(tx: Transaction) -> Transaction:
    state = tx.state
    assert state.plan.continues
    if found := tx.world.other_plan(state.plan.continues):
        old, world = found
        if old.principal == state.principal or (old.signer == state.signer and not old.accepted):
            return Transaction(old, world, tx.now)
    raise _refusal(state, "its sender has no such plan, or it has expired or was erased")


def _objection(old: PlanState, successor: str) -> str | None:
    if old.successor not in (None, successor):
        return f"plan {quoted(old.successor, 210)} has continued it already"
    if old.ending == "success":
        return "it has succeeded"
    if not old.ending and old.stopping and old.stopping.then == "rollback":
        return "it is rolling back"
    if old.held_by not in (None, old.principal):
        return f"{old.held_by} has held it"
    return None if old.awaits_predecessor else _unstarted(old)


def _unstarted(old: PlanState) -> str | None:
    if old.plan.continues and not old.predecessors:
        return f"it has not taken over from {quoted(old.plan.continues, 210)}, which has the writes"
    return None


def _refusal(state: PlanState, why: str) -> Refusal:
    return Refusal("invalid_plan", f"continues: Plan {quoted(state.plan.continues, 210)} cannot be continued: {why}.")


def _answer(tx: Transaction, successor: str, objection: str | None) -> None:
    tx.share(_answer_to(successor), {"objection": objection}, expires=True)
    tx.wake_ups.append((successor, PLAN))


def _answer_to(plan_id: str) -> str:
    return f"succession:{plan_id}"


def _take_on(tx: Transaction, old: Transaction, jobs: list[Job]) -> None:
    state, before = tx.state, old.state
    plans = (before.plan_id, *(before.predecessors or ()))
    writes = [_as_inherited(old, job, len(plans)) for job in jobs]
    calls = [call for write in writes for call in (write.call, *write.asked, *write.unanswered)]
    names = [*(name for call in calls for name in (call.args, call.value)), before.issuer, *before.signals.values()]
    names += (name for write in writes for name in (write.output, write.verified))
    tx.values |= old.world.values([name for name in names if name and name not in old.values]) | old.values
    for tool in sorted({write.call.tool for write in writes} - state.specs.keys()):
        tx.emit(e.ToolDescribed(tool, before.specs[tool]))
    tx.emit(e.Inherited(plans, before.began_at, tuple(writes)))
    for job, write in zip(jobs, writes, strict=True):
        idempotency.transfer(tx, state.jobs[write.job], [before.nonce, job.id])
    if before.issuer:
        tx.emit(e.CallbacksIssued(before.issuer))
    for name, data in before.signals.items():
        if name not in state.signals:
            tx.emit(e.Signalled(name, data))
    if before.redacted:
        tx.emit(e.Redacted(PLAN))


def _as_inherited(old: Transaction, job: Job, generation: int) -> e.InheritedWrite:
    tool, args, value = job.prepared
    call = job.sent if job.sent and job.sent.args == args else e.Intent("", tool, args, 0, effect="write", value=value)
    if isinstance(job.kind, Inheritance):
        name, step, asked = job.id, job.kind.write.step, job.kind.write.asked
    else:
        name, step = f"earlier{generation}:{job.id}", job.id
        asked = tuple(e.Intent("", pin, old.keep(given), 0) for pin, given in arguments.asked_for(old, job))
    return e.InheritedWrite(
        name,
        step,
        "applied" if job.is_applied else "reported" if isinstance(job.effect, Reported) else "doubt",
        replace(call, claims=job.request.claims),
        job.output,
        job.verified,
        asked,
        () if job.is_applied else job.calls.unanswered,
    )


def _meanings(tx: Transaction, gate: Gate, tool: str) -> Iterator[tuple[Digest, str]]:
    for name in tx.state.inheritance:
        kind = tx.state.jobs[name].kind
        assert isinstance(kind, Inheritance)
        for call in (kind.write.call, *kind.write.asked):
            if name_of(call.tool) == name_of(tool):
                value = call.value if call.tool == tool else None  # another version has another model
                yield arguments.recall(tx, gate, Prepared(tool, call.args, value)).digests[0], name


def _untaken(state: PlanState, tool: str, key: str) -> list[Job]:
    return [job for name in state.inherited_by.get((tool, key), ()) if (job := state.jobs[name]).may_stand]
