"""Which shared records cover a call, and what a job does when another plan has got there first."""

from planward.contracts.references import resolve, resolve_key
from planward.contracts.values import Json
from planward.machine import events as e
from planward.machine import flow, records
from planward.machine.draft import Draft
from planward.machine.failures import give_up
from planward.machine.ports import Gate
from planward.machine.scope import plan_scope
from planward.machine.state import Job
from planward.machine.waiting import Blocked, describe


def is_first(draft: Draft, gate: Gate, job: Job, tool: str, args: Json) -> bool:
    """Whether the effect is the job's to make. If not, the job waits, takes the other's output, or takes its doubt."""
    records.stake(draft, job, _claims(draft, gate, job, tool, args))
    record = records.rival(draft, job)
    if record is None:
        return True
    if record["state"] == "held":
        raise Blocked(f"plan {record['plan_id']}, which holds the idempotency key", tool)
    if record["state"] == "done":
        flow.finish(draft, job, records.rely_on(draft, job, record))
    else:
        describe(draft, gate, record["calls"][-1]["tool"])
        records.inherit(draft, job, record)
        give_up(draft, job, e.Fault("error", f"Plan {record['plan_id']} made this call, with an unknown outcome."))
    return False


def _claims(draft: Draft, gate: Gate, job: Job, tool: str, args: Json) -> tuple[e.Claim, ...]:
    """One record covers a step and its fallback. The fallback's tool may have a key of its own besides."""
    if not job.primary:
        return _claim_of_step(draft, gate, job, tool, args)
    first_tool, first_args = job.primary[0], draft.value(job.primary[1])
    describe(draft, gate, first_tool)
    claims = _claim_of_step(draft, gate, job, first_tool, first_args)
    if claims and first_args == job.step.args:
        resolve(first_args, plan_scope(draft, job))  # arguments that never had a value name no effect
    covered = {claim.record for claim in claims}
    return claims + tuple(own for own in _claim_of_tool(gate, tool, args) if own.record not in covered)


def _claim_of_tool(gate: Gate, tool: str, args: Json) -> tuple[e.Claim, ...]:
    key = gate.operator_key(tool, args)
    return () if key is None else (records.claim_on(tool, key, args),)


def _claim_of_step(draft: Draft, gate: Gate, job: Job, tool: str, args: Json) -> tuple[e.Claim, ...]:
    if (claims := _claim_of_tool(gate, tool, args)) or not job.step.idempotency_key:
        return claims
    key = resolve_key(job.step.idempotency_key, plan_scope(draft, job))
    return (records.claim_on(tool, key, args, draft.state.principal),)
