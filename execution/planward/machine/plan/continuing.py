"""A plan that `continues` another, and so makes none of its writes again.

No commit changes two plans, so they take turns:

1. The new plan is accepted, and `ask`s in the old one's inbox. Its steps wait.
2. The old one gives or refuses its `consent`, and is cancelled. From then on nobody can roll it back.
3. When it has ended, the new plan `inherit`s: each write that stands, or may, becomes a job of its own.
4. A call that equals one of those takes it in place of being made: see `effects/inheritance.py`.

The old plan answers in a shared value, which the new one's commit compares, so no wake-up can be missed.
"""

from collections.abc import Iterator
from dataclasses import replace

from planward.contracts.errors import quoted
from planward.contracts.values import Digest
from planward.machine import approvals
from planward.machine import events as e
from planward.machine.effects import arguments, idempotency, rewinds, transitions
from planward.machine.effects.rewinds import SentWrite
from planward.machine.escalations import ITSELF
from planward.machine.job import EARLIER, PLAN, UNDO, Applied, Inheritance, Job, Reported
from planward.machine.plan import inbox
from planward.machine.ports import Blocked, Refusal
from planward.machine.state import PlanState
from planward.machine.transaction import Transaction

BETWEEN_LOOKS = 1  # seconds


def ask(tx: Transaction) -> None:
    """Raises a Refusal if it is plain already that the plan cannot be continued."""
    state, name = tx.state, tx.state.plan.continues or ""
    claims = (stop["by"] for stop in tx.shared(inbox.INBOX + name) or () if "at" in stop)
    if state.plan_id in claims and not tx.world.other_plan(name):  # the store has lost both, and this came first
        raise Blocked("its return", "", tx.now + 5 * BETWEEN_LOOKS)
    old = _predecessor(tx).state
    is_older = (old.submitted_at, old.plan_id) < (state.submitted_at, state.plan_id)  # so no two wait for each other
    if old.plan.continues and old.status in ("queued", "held") and not old.accepted and is_older:
        raise Blocked("its acceptance", "", tx.now + BETWEEN_LOOKS)
    if why := _objection(old, state.plan_id):
        raise _refusal(state, why)
    tx.share(_answer_to(state.plan_id), None)  # an earlier plan may have had this id
    inbox.post(tx, old.plan_id, inbox.Stop(command="continue", by=state.plan_id, note=None))


def consent(tx: Transaction, successor: str, *, was_given: bool) -> bool:
    """If it `was_given` before a rewind, the successor may have written, whatever state this plan is back in."""
    if (tx.state.successor or not was_given) and (why := _objection(tx.state, successor)):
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
    # A person may have given up on a call that still runs, and the store may be getting back writes that it had lost.
    given_up = (job for job in old.state.jobs if job.uncertain)
    if not tx.world.may_write() or any(transitions.quiet_at(old, job) > tx.now for job in given_up):
        raise Blocked("the old plan's calls", "", tx.now + BETWEEN_LOOKS)
    _take_on(tx, old)
    tx.share(_answer_to(state.plan_id), None)
    return True


def _predecessor(tx: Transaction) -> Transaction:
    state = tx.state
    assert state.plan.continues
    if found := tx.world.other_plan(state.plan.continues):
        old, world = found
        if old.principal == state.principal or (old.signer == state.signer and not old.accepted):
            if old.tenant != state.tenant:
                raise _refusal(state, "it is another tenant's" if old.tenant else "it has no tenant")
            return Transaction(replace(old, principal=state.principal), world, tx.now)
    raise _refusal(state, "its sender has no such plan, or it has expired or was erased")


def _objection(old: PlanState, successor: str) -> str | None:
    if old.successor:
        return None if old.successor == successor else f"plan {quoted(old.successor, 210)} has continued it already"
    if old.call:
        return "it is a single call"
    if old.ending == "success":
        return "it has succeeded"
    if old.is_to_roll_back:
        return "it is rolling back"
    if old.held_by not in (None, old.principal, ITSELF):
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


def _take_on(tx: Transaction, old: Transaction) -> None:
    state, before = tx.state, old.state
    plans = (before.plan_id, *(before.predecessors or ()))
    owned = _writes_of(tx, old, f"{EARLIER}{len(plans)}")
    writes = [write for _, write in owned if write.call.tool in before.specs or write.call.tool in state.specs]
    lists = before.inherited_lists | dict(_lists_with_signals(old))
    calls = [call for write in writes for call in (write.call, *write.asked, *write.unanswered)]
    names = [*(name for call in calls for name in (call.args, call.value)), before.issuer, *before.signals.values()]
    names += (*lists.values(), *(name for write in writes for name in (write.output, write.verified)))
    tx.values |= old.world.values([name for name in names if name and name not in old.values]) | old.values
    for tool in sorted({write.call.tool for write in writes} - state.specs.keys()):
        tx.emit(e.ToolDescribed(tool, before.specs[tool]))
    tx.emit(e.Inherited(plans, before.began_at, tuple(writes), tuple(lists.items())))
    for owner, write in owned:
        if write.job in state.jobs:
            idempotency.transfer(tx, state.jobs[write.job], owner)
    if before.issuer:
        tx.emit(e.CallbacksIssued(before.issuer))
    for name, data in before.signals.items():
        if name not in state.signals:
            tx.emit(e.Signalled(name, data))
    if before.redacted:
        tx.emit(e.Redacted(PLAN))


def _writes_of(tx: Transaction, old: Transaction, suffix: str) -> list[tuple[list[str], e.InheritedWrite]]:
    """In their order, each with the owner of its idempotency records. Those that were put back come last."""
    lost = [writes for writes in rewinds.leftovers(tx, old.state) if writes[-1].data]
    undone = {writes[-1].job.removesuffix(UNDO) for writes in lost if writes[-1].job.endswith(UNDO)}
    lost = sorted((writes for writes in lost if not writes[-1].job.endswith(UNDO)), key=lambda writes: writes[-1].at)
    known_better = {(writes[-1].job, writes[-1].intent.args) for writes in lost}
    jobs = [job for job in old.state.jobs if job.may_stand and job.tool and not job.undoes]
    jobs.sort(key=lambda job: job.effect.order if isinstance(job.effect, Applied) else 0)
    owned = [
        (old.state.nonce, job.id, _of_a_job(old, job, suffix)) for job in jobs if (job.id, job.args) not in known_better
    ]
    owned += [(one[-1].nonce, one[-1].job, _put_back(old, one, f"{suffix}-{n}")) for n, one in enumerate(lost, 1)]
    return [([nonce, job], replace(write, effect="doubt") if job in undone else write) for nonce, job, write in owned]


def _of_a_job(old: Transaction, job: Job, suffix: str) -> e.InheritedWrite:
    tool, args, value = job.prepared
    call = job.sent if job.sent and job.sent.args == args else e.Intent("", tool, args, 0, effect="write", value=value)
    if isinstance(job.kind, Inheritance):
        name, step, asked = job.id, job.kind.write.step, job.kind.write.asked
    else:
        name, step = job.id + suffix, job.id
        asked = tuple(e.Intent("", pin, old.keep(given), 0) for pin, given in arguments.asked_for(old, job))
    return e.InheritedWrite(
        name,
        step,
        "applied" if job.is_applied else "reported" if isinstance(job.effect, Reported) else "doubt",
        replace(call, claims=job.request.claims),
        job.first_output,
        job.verified,
        asked,
        () if job.is_applied else job.calls.unanswered,
        job.address,
        job.request.is_marked_done,
        approvals.merged(approvals.binding(old.state, job)),
    )


def _put_back(old: Transaction, writes: list[SentWrite], suffix: str) -> e.InheritedWrite:
    last = writes[-1]
    old.values |= last.data
    asked = tuple(e.Intent("", tool, args, 0) for tool, args in last.asked)
    if last.outcome == "success":
        return e.InheritedWrite(last.job + suffix, last.job, "applied", last.intent, old.keep(last.output), None, asked)
    calls = tuple(write.intent for write in writes)
    return e.InheritedWrite(last.job + suffix, last.job, "doubt", last.intent, None, None, asked, calls, last.address)


def _lists_with_signals(old: Transaction) -> Iterator[tuple[str, Digest]]:
    """Unless it has inherited a longer one, whose signals it still has."""
    state = old.state
    for step in state.jobs:
        is_longer = step.for_each.count > len(old.value(state.inherited_lists.get(step.id)) or ())
        if is_longer and step.for_each.items and any(job.step.wait_for for job in state.below(step)):
            yield step.id, step.for_each.items
