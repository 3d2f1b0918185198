"""A person's answer to an escalation."""

from dataclasses import dataclass
from itertools import islice

from planward.contracts.errors import PlanwardError, did_you_mean, quoted
from planward.contracts.values import Digest, Json, digest
from planward.machine import approvals
from planward.machine import events as e
from planward.machine.effects import arguments, idempotency, rewinds, transitions
from planward.machine.effects.consequences import act_on, give_up
from planward.machine.effects.transitions import Evidence, Saw
from planward.machine.escalations import ACTIONS, accepted, ask_the_next
from planward.machine.job import Job
from planward.machine.masking import Mask, changed_paths, sensitive_fields, shown_args, unmask
from planward.machine.plan import failure, needed, scheduler
from planward.machine.projections import actions_for
from planward.machine.transaction import Transaction

_REFUSALS = ("invalid_args", "rejected", "not_found")
_MOST_PATHS = 20


@dataclass(frozen=True, slots=True)
class Decision:
    action: str
    by: str
    note: str | None = None
    args: Json = None
    output: Json = None
    answer: Json = None
    is_a_programs: bool = False  # release 1 has promised those that a denied `approve` fails its step

    @property
    def fingerprint(self) -> Digest:
        """Another note makes no other decision."""
        return digest([self.action, self.by, self.args, self.output, self.answer])

    def check(self, reason: str, actions: tuple[str, ...]) -> None:
        if self.action not in accepted(reason, actions):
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


def resolve(tx: Transaction, escalation_id: str, decision: Decision, *, was_accepted: bool = False) -> None:
    """A decision that `was_accepted` is being put back, after the store has lost it."""
    escalation = _open_case(tx, escalation_id, decision)
    decision.check(escalation.reason, actions_for(tx.state, escalation))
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
    # A program of release 1 may give no output, or only what this run reads.
    if decision.output is not None and not was_accepted:
        certain = [need for need in needed.needs_of(tx.state, job) if need.is_certain]
        if problems := needed.unmet(certain, decision.output):
            raise PlanwardError.listing("invalid_action", problems)
    event = _recorded(tx, job, escalation, decision)
    amends = event.args not in (None, job.args)
    why = approvals.objection(tx.state, job, escalation, decision.action, decision.by, amends=amends)
    if why and not was_accepted:
        raise PlanwardError("forbidden", why)
    tx.emit(event)
    if event.args or event.new_key:
        tx.share(rewinds.AMENDED, tx.now)
    # An amendment goes to a worker first, which knows the rules that the new arguments meet.
    if decision.action == "approve" and not amends and approvals.needed(tx.state, job, escalation.rules or ()):
        ask_the_next(tx, escalation)
    else:
        _act(tx, job, escalation, event)


def amended(tx: Transaction, job: Job, args: Json) -> Json:
    """What a person's arguments stand for."""
    whole = unmask(args, shown_args(tx.state, job, tx.value), tx.value(job.args))
    return arguments.without_references(tx, job, whole)


def _open_case(tx: Transaction, escalation_id: str, decision: Decision) -> e.Escalated:
    """Two approvers may have read one case. The second's answer goes to the case that follows it, for the same call."""
    escalation = tx.state.escalations.get(escalation_id)
    if escalation is None and decision.args is None:
        escalation = next((one for one in tx.state.escalations.values() if escalation_id in one.follows), None)
    if escalation is None:
        raise PlanwardError("already_resolved", f"Escalation {escalation_id} is already resolved.")
    if escalation.expires and escalation.expires <= tx.now:
        raise PlanwardError("already_resolved", f"Escalation {escalation_id} has expired, which rejects it.")
    return escalation


def _recorded(tx: Transaction, job: Job, escalation: e.Escalated, decision: Decision) -> e.Resolved:
    args, changed, output = None, None, decision.output
    if decision.args is not None:
        args = tx.keep(amended(tx, job, decision.args))
    elif decision.action == "resend" and _shows_anothers_arguments(tx, job):
        args = job.args
    if args:
        before, after = tx.value(job.args), tx.value(args)
        changed = tuple(islice(changed_paths(before, after, sensitive_fields(tx.state)), _MOST_PATHS + 1))
        if len(changed) > _MOST_PATHS:  # so name just the arguments that they are in
            changed = tuple(changed_paths(before, after, after.keys()))
    if output is not None and (reply := tx.value(job.output)) is not None:
        output = unmask(output, Mask.around(tx.state, job, tx.value)(reply), reply)
    is_final = decision.is_a_programs and decision.action == "approve" and not approvals.binding(tx.state, job)
    return e.Resolved(
        job.id,
        escalation.escalation_id,
        decision.action,
        decision.by,
        decision.note,
        args,
        answer=None if decision.answer is None else tx.keep(decision.answer),
        # A provider may replay its refusal for as long as it keeps the key.
        new_key=decision.action == "retry" and job.error is not None and job.error.kind in _REFUSALS,
        output=None if output is None else tx.keep(output),
        changed=changed,
        returns=bool(args) and not is_final,
        fingerprint=decision.fingerprint,
    )


def _shows_anothers_arguments(tx: Transaction, job: Job) -> bool:
    """In a doubt that it has inherited from a plan whose reviewer had amended the call."""
    own = {name for claim in job.request.claims for name in claim.also}
    return bool(own) and not job.attempts and job.args not in own and job.tool == tx.state.pins[job.wanted.tool or ""]


def _act(tx: Transaction, job: Job, escalation: e.Escalated, decision: e.Resolved) -> None:
    match decision.action:
        case name if ACTIONS[name].calls_again:
            act_on(tx, job, Evidence(Saw.RESEND))
        case "recheck":
            purpose: e.Purpose = "verify" if escalation.reason == "unverified" else "lookup"
            tx.emit(e.Scheduled(job.id, purpose if job.uncertain else "call"))
        case "done":
            act_on(tx, job, Evidence(Saw.DONE, output=decision.output or job.output))
        case "reject":
            why = f": {decision.note}" if decision.note else "."
            give_up(tx, job, e.Fault("denied", f"{decision.by} rejected the call{why}"), by_a_person=True)
        case "skip":
            scheduler.finish(tx, job, e.Ended(job.id, "skipped", error=escalation.error))
        case "fail":
            failure.fail(tx, job, escalation.error or e.Fault("rejected", f"{decision.by} failed the step."))
