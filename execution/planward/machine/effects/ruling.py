"""Which rules a call must satisfy. A person's change to a call never frees it from a strict rule."""

from planward.machine import approvals
from planward.machine import events as e
from planward.machine.effects import arguments
from planward.machine.job import Job
from planward.machine.ports import Arguments, Gate, Proposal, Refusal
from planward.machine.state import PlanState
from planward.machine.transaction import Transaction


def proposal(state: PlanState, job: Job, args: Arguments) -> Proposal:
    callers = [one.tool for one in state.above(job) if one.group and not one.step.steps]
    procedure = callers[-1] if callers else None
    return Proposal(job.prepared.tool, args.value, state.plan_id, job.id, state.principal, state.tenant, procedure)


def for_call(tx: Transaction, gate: Gate, job: Job, met: tuple[e.Rule, ...]) -> tuple[e.Rule, ...]:
    """`met` are the rules for its arguments as they are now."""
    state, asked = tx.state, arguments.as_asked(tx, gate, job)
    kept: tuple[e.Rule, ...] = ()
    if job.request.amendment and (asked is None or asked.digests[1] != job.args):
        kept = approvals.binding(state, job) + (gate.strict_rules(proposal(state, job, asked)) if asked else ())
    elif job.within and tx.spec(job).effect != "read":  # its arguments may come of an output that a person gave
        kept = tuple(rule for one in state.above(job) if one.request.has_given_output for rule in one.request.rules)
    return approvals.merged(kept + met) if kept else met


def for_undo(tx: Transaction, gate: Gate, job: Job, args: Arguments, *, is_amended: bool) -> tuple[e.Rule, ...]:
    """An undo is the operator's own and meets no rule, unless it rests on one person's word."""
    state, write = tx.state, tx.state.jobs[job.step_id]
    if not (is_amended or write.request.is_marked_done):
        return ()
    undo = proposal(state, job, args)
    if is_amended and (why := gate.denial(undo, is_an_undo=True)):
        raise Refusal("denied", why)
    written = proposal(state, write, arguments.recall(tx, gate, write.prepared))
    own = gate.strict_rules(undo, or_on_arguments=is_amended)
    return approvals.merged(approvals.binding(state, job) + gate.strict_rules(written) + own)
