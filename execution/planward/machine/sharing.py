"""Which shared records cover a call, and what a job does when another plan has got there first."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from planward.contracts import legacy_keys
from planward.contracts.references import BadReference, resolve, resolve_key
from planward.machine import events as e
from planward.machine.cases import ask
from planward.machine.effects import arguments, idempotency
from planward.machine.effects.retry import give_up
from planward.machine.plan import scheduler
from planward.machine.plan.scope import plan_scope
from planward.machine.ports import Arguments, Gate
from planward.machine.state import Job
from planward.machine.transaction import Transaction
from planward.machine.waiting import Blocked, describe

UPGRADE = "upgrade"  # a shared value in a store that was release 1's: until when it may hold that release's records


class _Unsearchable(Exception):
    pass


def is_first(tx: Transaction, gate: Gate, job: Job, tool: str, args: Arguments) -> bool:
    """Whether the effect is the job's to make. If not, the job waits, takes the other's output, or takes its doubt."""
    try:
        idempotency.stake(tx, job, _claims(tx, gate, job, tool, args))
    except _Unsearchable:
        question = "Release 1 may have made this call: its key has a set that is too large to look for in every order."
        ask(tx, job, "approval", f"{question} Make it all the same?")
        return False
    record = idempotency.rival(tx, job)
    if record is None:
        return True
    if record["state"] == "held":
        raise Blocked(f"plan {record['plan_id']}, which holds the idempotency key", tool)
    if record["state"] == "done":
        scheduler.finish(tx, job, idempotency.rely_on(tx, job, record))
    else:
        describe(tx, gate, record["calls"][-1]["tool"])
        idempotency.inherit(tx, job, record)
        give_up(tx, job, e.Fault("error", f"Plan {record['plan_id']} made this call, with an unknown outcome."))
    return False


def _claims(tx: Transaction, gate: Gate, job: Job, tool: str, args: Arguments) -> tuple[e.Claim, ...]:
    """One record covers a step and its fallback. The fallback's tool may have a key of its own besides."""
    claims_for = _claims_of_tool if job.primary else _claims_of_step
    claims = {claim.record: claim for claim in claims_for(tx, gate, job, tool, args)}
    if claims and (asked := arguments.as_asked(tx, gate, job)):  # a plan that asks the same again is a repeat
        with suppress(BadReference):
            for claim in claims_for(tx, gate, job, tool, asked):
                if sent := claims.get(claim.record):
                    claims[claim.record] = replace(sent, also=(*sent.also, claim.args, *claim.also))
                elif not idempotency.of_others(tx, job, (claim,)):
                    claims[claim.record] = claim
    if not job.primary:
        return tuple(claims.values())
    describe(tx, gate, job.primary.tool)
    first = arguments.recall(tx, gate, job.primary)
    shared = _claims_of_step(tx, gate, job, job.primary.tool, first)
    if shared and first.given == job.step.args:
        resolve(first.given, plan_scope(tx, job))  # arguments that never had a value name no effect
    covered = {claim.record for claim in shared}
    return shared + tuple(own for name, own in claims.items() if name not in covered)


def _claims_of_tool(tx: Transaction, gate: Gate, job: Job, tool: str, args: Arguments) -> tuple[e.Claim, ...]:
    if (key := gate.operator_key(tool, args)) is None:
        return ()
    return idempotency.claims_on(tx, tool, key, _legacy(tx, job, lambda: gate.legacy_keys(tool, args.given)), args)


def _claims_of_step(tx: Transaction, gate: Gate, job: Job, tool: str, args: Arguments) -> tuple[e.Claim, ...]:
    if (claims := _claims_of_tool(tx, gate, job, tool, args)) or not (template := job.step.idempotency_key):
        return claims
    key = resolve_key(template, scope := plan_scope(tx, job))
    legacy = _legacy(tx, job, lambda: legacy_keys.spellings(template, scope))
    return idempotency.claims_on(tx, tool, key, legacy, args, tx.state.principal)


def _legacy(tx: Transaction, job: Job, spellings: Callable[[], list[str] | None]) -> list[str]:
    """Release 1's spellings of a key, in a store that may have them."""
    if not (upgrade := tx.shared(UPGRADE)):
        return []
    if (keys := spellings()) is None and tx.now < upgrade["until"] and not job.is_approved:
        raise _Unsearchable
    return keys or []
