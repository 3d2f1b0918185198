"""Matching a call with the writes that its plan has inherited from the one that it continues."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, starmap

from planward.contracts.equality import with_private
from planward.contracts.references import BadReference
from planward.contracts.values import Digest
from planward.machine import events as e
from planward.machine.effects import arguments, idempotency
from planward.machine.job import Inheritance, Job, Prepared
from planward.machine.limits.routing import describe
from planward.machine.ports import Arguments, Gate, Refusal
from planward.machine.tool_spec import name_of
from planward.machine.transaction import Transaction

UNCLEAR = "unclear"  # in place of a digest


def equal_to(tx: Transaction, gate: Gate, job: Job, tool: str, args: Arguments) -> Job | None:
    """An inherited write that is this call. Of several, the one that the same step has made."""
    if not (state := tx.state).inheritance:
        return None
    meaning, given = args.digests
    if (tool, "") not in state.inherited_by:
        tx.emit(e.InheritanceIndexed(tool, tuple(_meanings(tx, gate, tool))))
    keys = (name_of(tool), given), (tool, meaning)
    own = state.inherited(name_of(tool), job.id)
    own = (one for one in own if any(one.id in state.inherited_by.get(key, ()) for key in keys))
    return next(chain(own, *starmap(state.inherited, keys)), None)


def take(tx: Transaction, gate: Gate, job: Job, args: Arguments) -> bool:
    """Whether the job's prepared call is one that the plan has inherited. If so, that write is now the job's."""
    state, tool, effect = tx.state, job.prepared.tool, tx.spec(job).effect
    source = None if effect == "read" else _fallback_of(tx, job) or equal_to(tx, gate, job, tool, args)
    is_repeated = source and effect == "idempotent" and source.label == job.label and not source.request.claims
    if (repeats := source.id if source and is_repeated else None) != job.request.repeats:
        tx.emit(e.Repeating(job.id, repeats))
    if not source or is_repeated:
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


def _fallback_of(tx: Transaction, job: Job) -> Job | None:
    if job.step.steps and tx.state.inheritance:
        return next(tx.state.inherited(*arguments.call_of_group(tx, job)), None)
    return None


def take_repeated(tx: Transaction, job: Job) -> None:
    """An idempotent write and its repeat are one effect, with one undo."""
    if job.request.repeats and job.is_applied and (source := tx.state.jobs[job.request.repeats]).may_stand:
        if source.is_applied:
            tx.emit(e.Took(job.id, source.id))
        tx.emit(e.Cleared(source.id, "record"))


def _meanings(tx: Transaction, gate: Gate, tool: str) -> Iterator[tuple[Digest, str]]:
    for name in tx.state.inheritance:
        kind = tx.state.jobs[name].kind
        assert isinstance(kind, Inheritance)
        for call in (kind.write.call, *kind.write.asked):
            if name_of(call.tool) == name_of(tool):
                value = call.value if call.tool == tool else None  # another version has another model
                args = arguments.recall(tx, gate, Prepared(tool, call.args, value))
                yield args.digests[0], name
                if blanked := arguments.but_for_callbacks(args.value):
                    yield blanked, name
                if call.token and call.value is None and _has_bytes(gate, tool, args):
                    yield UNCLEAR, name


def _has_bytes(gate: Gate, tool: str, args: Arguments) -> bool:
    """Release 1 wrote those as text, so that a new plan would spell the same call otherwise."""
    with suppress(Refusal):
        then = gate.read(tool, args.given, legacy=True)
        return not args.is_read or bool(then.for_tool != gate.read(tool, args.given, with_private(then.value)).for_tool)
    return True
