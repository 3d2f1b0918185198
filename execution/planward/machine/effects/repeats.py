"""Recognising a single call as the repeat of an earlier one. A single call is a plan of one step.

Only a worker can tell whether arguments are equal, so each call is stored as a new plan. Before it meets any rule it
looks for a *call record*: a shared value that names the plan which made, or is making, that call. If there is one, the
new plan *joins* that plan and ends, and its caller is given that one's result. Otherwise the record becomes its own.
"""

from dataclasses import replace
from math import inf

from planward.contracts.plan import kept_apart
from planward.contracts.references import resolve
from planward.contracts.values import digest
from planward.machine import events as e
from planward.machine.effects import idempotency
from planward.machine.effects.idempotency import Record
from planward.machine.job import Undone
from planward.machine.ports import Arguments, Refusal
from planward.machine.state import PlanState, SingleCall
from planward.machine.tool_spec import name_of
from planward.machine.transaction import SharedTransaction, Transaction


def recognise(tx: Transaction, args: Arguments, window: float) -> e.Joined | None:
    """For the plan's call, as it was asked for and after each amendment."""
    state, call = tx.state, tx.state.single_call
    known = {claim.record: claim for claim in call.claims}
    claims = _claims(state, args)
    tx.world.prefetch([claim.record for claim in claims])
    for claim in claims:
        if not (record := tx.shared(claim.record)) or record["plan_id"] == state.plan_id:
            continue
        if record["has_joined"] and _has_come_to_nothing(tx, record["plan_id"]):
            record = record | {"stands": False, "is_awaited": False}
        stands, is_same = _stands_for(state, record, window), idempotency.is_same(claim, record)
        # Two calls that reviewers have amended into each other must not each wait for the other.
        if is_same and (stands or record["is_awaited"]) and not (record["has_joined"] and call.is_amended):
            _start_the_window(tx, claims, record["plan_id"])
            return e.Joined(record["plan_id"], is_lost=record.get("is_put_back", False))
        if stands and call.called.key:
            raise Refusal("key_conflict", "The key was used before with other arguments. Give this call another key.")
        if not stands:
            tx.share(claim.record, None)
    if all((old := known.get(claim.record)) and claim.args in (old.args, *old.also) for claim in claims):
        return None
    for claim in claims:
        old = known.get(claim.record)
        known[claim.record] = replace(claim, also=(*claim.also, old.args, *old.also)) if old else claim
    tx.emit(e.Recognised(tuple(known.values())))
    return None


def _start_the_window(tx: Transaction, claims: tuple[e.Claim, ...], plan_id: str) -> None:
    """A plan that is gone cannot note that its result is given, so its first repeat does."""
    for claim in claims:
        if (record := tx.shared(claim.record)) and record["plan_id"] == plan_id and record.get("is_untold"):
            tx.share(claim.record, record | {"given_at": tx.now, "is_untold": False}, expires=True)


def _stands_for(state: PlanState, record: Record, window: float) -> bool:
    has_lapsed = state.single_call.has_a_window and state.submitted_at > (record["given_at"] or inf) + window
    return _writes(state) and record["stands"] and not has_lapsed


def _has_come_to_nothing(tx: Transaction, plan_id: str) -> bool:
    """For a call that a reviewer has amended into another, that one's fate decides."""
    if not (found := tx.world.other_plan(plan_id)):
        status, left = tx.world.call_left_by(plan_id) or (None, None)
        return _has_come_to_nothing(tx, left) if isinstance(left, str) else status == "failed" and not left
    if not (call := found[0].call):
        return False
    return _has_come_to_nothing(tx, call.joined.plan_id) if call.joined else not _stands(found[0])


def _join_unread(tx: Transaction) -> None:
    """A call that ends before its arguments are read may still repeat another to the letter."""
    state = tx.state
    for claim in _claims_as_given(state):
        record = tx.shared(claim.record)
        is_anothers = record and record["plan_id"] != state.plan_id and idempotency.is_same(claim, record)
        # A client may be deciding, which does not know the window. So only a call that cannot have lapsed is joined.
        if is_anothers and _stands_for(state, record, 0):
            tx.emit(e.Joined(record["plan_id"], is_lost=record.get("is_put_back", False)))
            return


def update(tx: Transaction) -> None:
    """Bring the call's records in line with what has become of it."""
    state, news = tx.state, {type(event) for event in tx.events[tx.concluded :]}
    if e.Finished in news and not state.single_call.joined and (not state.accepted or not state.single_call.claims):
        _join_unread(tx)
    call, has_landed_late = state.single_call, e.ReturnedLate in news and has_succeeded(state)
    if not (call.claims or call.joined) and (state.held or state.stopped_at):
        # No worker has read the arguments yet. A repeat with the very same ones must not get past a person's stop.
        tx.emit(e.Recognised(_claims_as_given(state)))
    if _writes(state) or call.is_awaited or state.held or state.stopped_at:
        content = _content(state)
        for claim in state.single_call.claims:
            if not (record := tx.shared(claim.record)) or record["plan_id"] == state.plan_id or has_landed_late:
                tx.share(claim.record, content and content | idempotency.about(claim))


def is_news(state: PlanState) -> bool:
    """Whether it matters to a later call that the caller is now told where this one stands."""
    call = state.single_call
    if call.joined and not call.is_amended:
        return False
    if not state.ending:
        return not call.is_awaited
    starts_the_window = call.has_a_window and _writes(state) and _stands(state)
    return call.given_at is None and bool(call.claims) and (call.is_awaited or starts_the_window)


def is_unknown(state: PlanState) -> bool:
    """Whether it may have happened, or has in part, and Planward is not about to find out or to go on."""
    if not (state.ending or state.status in ("escalated", "held")):
        return False
    if any(job.uncertain for job in state.jobs) or has_a_stray_write(state):
        return True
    has_failed = state.ending or any(case.reason not in ("approval", "question") for case in state.escalations.values())
    return bool(has_failed and state.tally.applied and not has_succeeded(state))


def has_a_stray_write(state: PlanState) -> bool:
    """One that was put back, and that the call has ended without."""
    is_told = any(case.reason == "late_effect" for case in state.escalations.values())
    was_told = any(one.action == "dismiss" for one in state.single_call.decisions)
    return (is_told or was_told) and not (state.tally.may_stand or has_succeeded(state) or is_undone(state))


def has_succeeded(state: PlanState) -> bool:
    step = state.call_step
    return step.is_applied or (step.ending == "success" and not is_undone(state) and not _lacks_a_write(state))


def _lacks_a_write(state: PlanState) -> bool:
    """Whether a person has skipped a write of its procedure."""
    skipped = (state.jobs[one.job] for one in state.single_call.decisions if one.action == "skip")
    return any(
        job.within and job.tool and not (job.undoes or job.is_applied) and state.specs[job.tool].effect != "read"
        for job in skipped
    )


def is_undone(state: PlanState) -> bool:
    """In whole or in part, by a rollback of the call itself."""
    is_rolled_back = state.stopping is not None and state.stopping.then == "rollback"
    return is_rolled_back and any(isinstance(job.effect, Undone) for job in state.jobs)


def is_a_persons_word(state: PlanState) -> bool:
    decisions = state.single_call.decisions
    return bool(state.stopped_at) or any(one.action in ("reject", "fail", "skip") for one in decisions)


def put_back(tx: SharedTransaction, claims: tuple[e.Claim, ...], plan_id: str, sent_at: float) -> None:
    """The records of a call whose write the store had lost. Its plan may be lost too."""
    for claim in claims:
        record = tx.shared(claim.record)
        if not record or (record["plan_id"] != plan_id and record["since"] <= sent_at):
            lost = _record(plan_id, sent_at, SingleCall(e.Called()), stands=True) | {"is_put_back": True}
            tx.share(claim.record, lost | idempotency.about(claim), expires=True)


def without_its_plan(state: PlanState, record: Record) -> Record:
    if is_unknown(state):
        return record | {"is_awaited": False, "given_at": None}
    return record | {"is_awaited": False, "is_untold": state.single_call.has_a_window and not record["given_at"]}


def _claims(state: PlanState, args: Arguments) -> tuple[e.Claim, ...]:
    """Without a key it has one for each digest, so that a deploy which changes the tool's model hides no repeat."""
    call, (meaning, given) = state.single_call, args.digests
    spelled_out = args.with_defaults_counted().digests[0]
    within = [name_of(state.call_step.step.tool or ""), state.principal, call.called.scope, call.called.key]
    within += kept_apart(state.tenant)
    names = dict.fromkeys([None] if call.called.key else [meaning, given, spelled_out])
    defaults = idempotency.defaults_of(args)
    return tuple(e.Claim(f"call:{digest([*within, name])}", meaning, (given, spelled_out), defaults) for name in names)


def _claims_as_given(state: PlanState) -> tuple[e.Claim, ...]:
    """For arguments that no worker has read."""
    given = resolve(state.call_step.step.args, {})
    return _claims(state, Arguments(given, given))


def _writes(state: PlanState) -> bool:
    """Or may, as far as is known before the plan is accepted."""
    spec = state.specs.get(state.pins.get(state.call_step.step.tool or "", ""))
    return spec is None or spec.effect in ("write", "keyed")


def _stands(state: PlanState) -> bool:
    """Whether a repeat gets this call's result, rather than being made."""
    if state.single_call.joined:
        return state.single_call.is_amended  # or the plan that it has joined is found without it
    return not state.ending or bool(state.tally.may_stand) or has_succeeded(state) or is_a_persons_word(state)


def _content(state: PlanState) -> Record | None:
    call, stands = state.single_call, _writes(state) and _stands(state)
    record = _record(state.plan_id, state.submitted_at, call, stands)
    if call.given_at and is_unknown(state):  # which never lapses
        record["given_at"] = None
    return record if stands or (record["is_awaited"] and not call.joined) else None


def _record(plan_id: str, since: float, call: SingleCall, stands: bool) -> Record:
    told = {"is_awaited": call.is_awaited and call.given_at is None, "given_at": call.given_at}
    return {"plan_id": plan_id, "since": since, "stands": stands, "has_joined": bool(call.joined)} | told
