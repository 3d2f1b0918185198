"""A person's answer to an escalation."""

from dataclasses import dataclass, replace

from planward.contracts.errors import PlanwardError, did_you_mean, quoted
from planward.contracts.values import Json
from planward.machine import events as e
from planward.machine.effects import arguments, idempotency, rewinds, transitions
from planward.machine.effects.consequences import act_on, give_up
from planward.machine.effects.transitions import Evidence, Saw
from planward.machine.escalations import ACTIONS
from planward.machine.job import Job
from planward.machine.masking import Mask, shown_args, unmask
from planward.machine.plan import failure, needed, scheduler
from planward.machine.projections import actions_for
from planward.machine.transaction import Transaction

_REFUSALS = ("invalid_args", "rejected", "not_found")


@dataclass(frozen=True, slots=True)
class Decision:
    action: str
    by: str
    note: str | None = None
    args: Json = None
    output: Json = None
    answer: Json = None

    def check(self, reason: str, actions: tuple[str, ...]) -> None:
        if self.action not in actions:
            offer = f"Choose from {', '.join(actions)}.{did_you_mean(self.action, actions)}"
            raise PlanwardError("invalid_action", f"{quoted(self.action)} does not resolve {reason}. {offer}")
        takes = ACTIONS[self.action].takes
        for name in ("args", "output", "answer"):
            if getattr(self, name) is not None and name != takes:
                takers = (other for other, action in ACTIONS.items() if action.takes == name)
                message = f"{self.action} takes no {name}. That goes with the action {' or '.join(takers)}."
                raise PlanwardError("invalid_action", message)
        if takes == "answer" and self.answer is None:
            raise PlanwardError("invalid_action", "Give the answer.")
        if not isinstance(self.args, dict | None):
            raise PlanwardError("invalid_action", "args must be an object, with all of the call's arguments.")


def resolve(tx: Transaction, escalation_id: str, decision: Decision) -> None:
    escalation = tx.state.escalations.get(escalation_id)
    if escalation is None:
        raise PlanwardError("already_resolved", f"Escalation {escalation_id} is already resolved.")
    if escalation.expires and escalation.expires <= tx.now:
        raise PlanwardError("already_resolved", f"Escalation {escalation_id} has expired, which rejects it.")
    decision.check(escalation.reason, actions_for(tx.state, escalation))
    if decision.action == "approve" and decision.by == tx.state.principal:
        raise PlanwardError("forbidden", f"{decision.by} submitted this plan, so somebody else must approve it.")
    job = tx.state.jobs[escalation.job]
    if decision.args is not None and job.tool is None:
        raise PlanwardError("invalid_action", "This step did not get as far as a call, so it has no args to amend.")
    if decision.action == "done" and (held := idempotency.of_another(tx, job, "held")):
        message = f"Plan {held['plan_id']} is making this effect, or is in doubt about it."
        raise PlanwardError("invalid_action", f"{message} Settle that first, and retry this.")
    if decision.action == "skip" and transitions.could_overwrite(tx, job):
        message = "A worker is still running this call, and it could overwrite a later step's write."
        raise PlanwardError("invalid_action", f"{message} Wait until it stops.")
    given = set(decision.output) if isinstance(decision.output, dict) else set()
    if decision.action == "done" and (agent := job.step.agent) and not given.issuperset(agent.outputs):
        raise PlanwardError("invalid_action", f"Give the step's output, with {', '.join(agent.outputs)}.")
    if decision.output is not None:  # in release 1 a program could give none, or only what this run reads
        certain = [need for need in needed.needs_of(tx.state, job) if need.is_certain]
        if problems := needed.unmet(certain, decision.output):
            raise PlanwardError.listing("invalid_action", problems)
    args = None
    if decision.args is not None:
        amended = unmask(decision.args, shown_args(tx.state, job, tx.value), tx.value(job.args))
        args = tx.keep(arguments.without_references(tx, job, amended))
    elif decision.action == "resend" and _shows_anothers_arguments(tx, job):
        args = job.args
    if decision.output is not None and (reply := tx.value(job.output)) is not None:
        shown = Mask.around(tx.state, job, tx.value)(reply)
        decision = replace(decision, output=unmask(decision.output, shown, reply))
    answer = None if decision.answer is None else tx.keep(decision.answer)
    # A provider may replay its refusal for as long as it keeps the key.
    new_key = decision.action == "retry" and job.error is not None and job.error.kind in _REFUSALS
    tx.emit(e.Resolved(job.id, escalation_id, decision.action, decision.by, decision.note, args, answer, new_key))
    if args or new_key:
        tx.share(rewinds.AMENDED, tx.now)
    _act(tx, job, escalation, decision)


def _shows_anothers_arguments(tx: Transaction, job: Job) -> bool:
    """In a doubt that it has inherited from a plan whose reviewer had amended the call."""
    own = {name for claim in job.request.claims for name in claim.also}
    return bool(own) and not job.attempts and job.args not in own and job.tool == tx.state.pins[job.wanted.tool or ""]


def _act(tx: Transaction, job: Job, escalation: e.Escalated, decision: Decision) -> None:
    match decision.action:
        case name if ACTIONS[name].calls_again:
            act_on(tx, job, Evidence(Saw.RESEND))
        case "recheck":
            purpose: e.Purpose = "verify" if escalation.reason == "unverified" else "lookup"
            tx.emit(e.Scheduled(job.id, purpose if job.uncertain else "call"))
        case "done":
            output = job.output if decision.output is None else tx.keep(decision.output)
            act_on(tx, job, Evidence(Saw.DONE, output=output))
        case "reject":
            why = f": {decision.note}" if decision.note else "."
            give_up(tx, job, e.Fault("denied", f"{decision.by} rejected the call{why}"), by_a_person=True)
        case "skip":
            scheduler.finish(tx, job, e.Ended(job.id, "skipped", error=escalation.error))
        case "fail":
            failure.fail(tx, job, escalation.error or e.Fault("rejected", f"{decision.by} failed the step."))
