"""Escalations, choices, tools and a journal's events in plain words, for the command line and the console."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from planward.contracts.durations import spell_duration
from planward.contracts.messages import Escalation
from planward.contracts.people import is_among, same_person
from planward.contracts.plan import Step
from planward.machine import approvals
from planward.machine import events as e
from planward.machine.escalations import ITSELF, action_named
from planward.machine.job import EARLIER, Job, is_listed
from planward.machine.plan import failure
from planward.machine.state import PlanState
from planward.machine.tool_spec import ToolSpec, name_of
from planward.machine.transaction import Transaction

KNOWN = {
    "exhausted": "The call had no effect, and its attempts are used up.",
    "unauthorized": "The service refused the credentials. The call had no effect.",
    "failed": "It failed with no effect of its own. Earlier writes of the plan may stand.",
    "in_doubt": "Nobody knows whether the call took effect. Look in the service before you choose.",
    "unverified": "The service reported success, but reading the change back did not confirm it.",
    "invalid_output": "The service replied with something that breaks the tool's contract. A write may stand.",
    "undo_failed": "The undo had no effect, so the step's write still stands.",
    "approval": "The call is not made until someone approves it.",
    "question": "The tool needs an answer, and has changed nothing.",
    "late_effect": "A call took effect, or may have, after it had been given up on. Put that right in the service.",
    "dead_letter": "This message could not become a plan, and none of it ran.",
    "store_rewound": "Redis has lost some of what it had, as in a failover or a restore. No write is repeated blindly.",
    "plan_stuck": "Planward fails whenever it looks at this plan, and cannot tell what became of its writes.",
    "schedule_skipped": "A schedule's time has come, and its plan was not submitted. None of it ran.",
}
HEADLINES = {
    "exhausted": "{} keeps failing",
    "unauthorized": "{} was refused its credentials",
    "failed": "{} failed",
    "in_doubt": "Did {} take effect?",
    "unverified": "{} could not be verified",
    "invalid_output": "{} gave a reply that breaks its contract",
    "undo_failed": "{} could not undo a write",
    "approval": "Approve this call to {}?",
    "question": "{} has a question",
    "late_effect": "{} was heard from after it was given up on",
    "dead_letter": "A message could not become a plan",
    "store_rewound": "The store has gone backwards",
    "plan_stuck": "Planward cannot go on with a plan",
    "schedule_skipped": "A scheduled run was skipped",
}
# For each reason: what is known, and what is not. The console shows the two side by side.
CERTAINTY = {
    "exhausted": (KNOWN["exhausted"], "Whether the service has recovered since."),
    "unauthorized": (KNOWN["unauthorized"], "Whether the credentials have been put right since."),
    "in_doubt": (
        "The call may have reached the service, and no reply says what became of it. It is not repeated without you.",
        "Whether it took effect. Look in the service before you choose.",
    ),
    "unverified": (KNOWN["unverified"], "Whether the change is really there. Look in the service before you choose."),
    "invalid_output": (
        "The service replied, with something that breaks the tool's contract.",
        "Whether a write stands. Look in the service before you choose.",
    ),
}
LABELS = {
    "approve": "Approve",
    "reject": "Reject",
    "answer": "Answer",
    "retry": "Retry",
    "done": "Mark as done",
    "resend": "Resend",
    "recheck": "Check again",
    "skip": "Skip the step",
    "fail": "Fail",
    "dismiss": "Dismiss",
}
CHOICES = {
    "retry": "Call again, with fresh attempts. You may amend the arguments.",
    "done": "It happened. The plan goes on, with the output that you give.",
    "resend": "It did not happen. Call again; if it did happen, it will happen twice.",
    "recheck": "Run the tool's lookup or verification again. This changes nothing in the service.",
    "skip": "Go on without this step.",
    "fail": "Give up on this step. The plan fails, or goes on with its cancel or rollback.",
    "approve": "Make this call. You may amend the arguments, which are then checked again.",
    "reject": "Do not make it. The step fails as denied.",
    "answer": "Call the tool again, with your answer.",
    "dismiss": "Close this escalation. Nothing else happens.",
}
UNDO_CHOICES = CHOICES | {
    "done": "It is undone. The rollback goes on.",
    "skip": "Leave this write as it is. The rollback goes on.",
    "reject": "Leave this write as it is. The rollback goes on.",
    "fail": "Stop the rollback. The plan ends as failed, and what is not undone stands.",
}
# For an escalation with no call: an agent, a wait, a whole `for_each`, or a step that never reached its call.
STEP_KNOWN = "The step has stopped without its output. Any writes that it or earlier steps made still stand."
STEP_CHOICES = CHOICES | {
    "retry": "Take the step up again. An agent gets fresh iterations and tokens, and a wait starts afresh.",
    "done": "The plan goes on, with the output that you give for the step.",
}
GROUP_KNOWN = "The group has failed, and its steps have ended. Its writes that were not undone still stand."
POLL_KNOWN = "The read was made again and again, and its time ran out before its output was as wanted."
POLL_CHOICES = CHOICES | {
    "retry": "Poll for as long again. You may amend the arguments.",
    "done": STEP_CHOICES["done"],
}
READ_KNOWN = {
    "invalid_output": "The reply breaks the tool's contract. The call only reads, so it has changed nothing.",
    "failed": "The call has failed. It only reads, so it has changed nothing.",
}
READ_CHOICES = {"resend": "Read again, with fresh attempts. You may amend the arguments.", "done": STEP_CHOICES["done"]}
# For a write that is still to be settled when its plan or its group has stopped.
STOPPED_LABELS = LABELS | {"resend": "It did not happen"}
STOPPED_CHOICES = {
    "done": "It happened, and is recorded so. No later step starts.",
    "resend": "It did not happen, and is recorded so. The call is not made again.",
    "skip": "Leave it unknown, so that the write may stand. No later step starts.",
    "fail": "Leave it unknown, so that the write may stand, and record the step as failed. No later step starts.",
}


class Setting(NamedTuple):
    """What an escalation's message does not say: whether its step `is_a_group`, and what `fail` would do."""

    is_a_group: bool = False
    fails: str | None = None  # the group that would fail in place of the plan
    rolls_back: bool = False  # that group
    stop: str | None = None  # in words, if one keeps the call from being made again
    is_divided: bool = False  # it waits for approvers from several lists
    undoes_the_plan: bool = False  # `fail` or `reject` would


def setting_of(tx: Transaction, escalation_id: str) -> Setting | None:
    """It tries `fail` on the transaction, which must not be committed. None once the escalation is closed."""
    state = tx.state
    if not (opened := state.escalations.get(escalation_id)):
        return None
    job = state.jobs[opened.job]
    stop = _stop_over(state, job) if job.uncertain and not job.ending else None
    setting = Setting(job.is_group, stop=stop, is_divided=approvals.is_divided(state, job, opened))
    if not job.ending and failure.would_roll_back(state, job, is_rejected=opened.reason == "approval"):
        return setting._replace(undoes_the_plan=True)
    if job.within and not job.ending:
        if halted := next((one for one in state.above(job) if one.group and one.group.error), None):
            fails = halted.id  # it has stopped already, and only waits for this step's doubt
        else:
            failure.fail(tx, job, e.Fault("rejected", ""))
            fails = next((event.job for event in tx.events if isinstance(event, e.GroupStopping)), "")
        if fails and not state.stopping:
            group = state.jobs[fails]
            return setting._replace(fails=fails, rolls_back=state.graph_in(group.within).rolls_back(group.step))
    return setting


def _stop_over(state: PlanState, job: Job) -> str | None:
    if not (state.is_stopped(job) and (stopping := state.stopping_above(job))):
        return None
    if stopping.by == ITSELF:
        return "Another plan continues this one, which is cancelled."
    if stopping.by:
        return f"{stopping.by} has {'cancelled the plan' if stopping.status == 'cancelled' else 'chosen a rollback'}."
    return "The plan has failed." if state.stopping else "The step's group has failed."


def is_inherited(job_id: str) -> bool:
    """For a view that has only the id."""
    return EARLIER in job_id and is_listed(job_id)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def from_a_model(names: list[str]) -> str:
    """The mark on fields that hold a model's words."""
    return f"From a model's own words, not from a tool: {', '.join(names)}." if names else ""


def status_sentence(plan_id: str, status: str) -> str:
    ended = {"success": "has succeeded", "failed": "has failed"}
    return f"Plan {plan_id} {ended.get(status) or 'is ' + status.replace('_', ' ')}."


def _is_about_a_whole_step(escalation: Escalation) -> bool:
    """A procedure has a tool's name, but once it has begun there is no call to make again."""
    return escalation.step_id is not None and (escalation.tool is None or escalation.actions == ["skip", "fail"])


def _is_about_a_poll(escalation: Escalation) -> bool:
    """Any other call that is exhausted has the error of its last attempt."""
    return bool(escalation.tool and escalation.error and escalation.reason == escalation.error.kind == "exhausted")


def known(escalation: Escalation, setting: Setting | None = None) -> str | None:
    if setting and setting.is_a_group:
        return GROUP_KNOWN
    if _is_about_a_poll(escalation):
        return POLL_KNOWN
    if _is_about_a_whole_step(escalation):
        return STEP_KNOWN
    words = (KNOWN | READ_KNOWN if escalation.effect == "read" else KNOWN).get(escalation.reason)
    if escalation.approved_by or escalation.approvals_needed > 1:
        words = approvals_so_far(escalation)
    return _with_its_past(words, escalation, setting)


def _with_its_past(words: str | None, escalation: Escalation, setting: Setting | None) -> str | None:
    amended = escalation.changed and f"{' and '.join(escalation.amended_by)} changed {', '.join(escalation.changed)}."
    return " ".join(filter(None, [setting and setting.stop, words, amended or None])) or None


def approvals_so_far(escalation: Escalation) -> str:
    names, needed = escalation.approved_by, escalation.approvals_needed
    so_far = f"Approved so far by {', '.join(names)}." if names else "Nobody has approved these arguments yet."
    return f"{so_far} The call needs {counted(needed, 'more approval' if names else 'approval')}."


def waiting_for_approvers(calls: int) -> str:
    return f"Waiting for another approver: {counted(calls, 'call')}."


def with_changes(changed: Sequence[str] | None) -> str:
    """Follows a choice. It names the fields and not their values, so it holds for masked ones too."""
    return f", and changed {', '.join(changed)}" if changed else ""


def amended_in(event: e.Resolved) -> str:
    if event.args and event.changed is None:  # release 1 did not say where
        return ", with amended arguments"
    return f", with amended arguments ({', '.join(event.changed)} changed)" if event.changed else ""


def certainty(escalation: Escalation, setting: Setting | None = None) -> tuple[str | None, str | None]:
    fallback = known(escalation, setting), None
    is_about_a_call = escalation.tool and not (_is_about_a_whole_step(escalation) or _is_about_a_poll(escalation))
    is_a_bad_reading = escalation.effect == "read" and escalation.reason in READ_KNOWN
    if not is_about_a_call or is_a_bad_reading or escalation.reason not in CERTAINTY:
        return fallback
    certain, uncertain = CERTAINTY[escalation.reason]
    if setting and setting.stop:
        certain = certain.replace("repeated without you", "repeated")
    return _with_its_past(certain, escalation, setting), uncertain


def labels_for(escalation: Escalation, setting: Setting | None = None) -> dict[str, str]:
    if setting and setting.stop:
        return STOPPED_LABELS
    return LABELS | {"resend": "Read again"} if escalation.effect == "read" else LABELS


def needs_a_pledge(escalation: Escalation, action: str) -> bool:
    """Whether the choice says that a write did not happen, which the person must have seen for themselves."""
    return action_named(action).may_repeat_an_effect and escalation.effect != "read"


def why_barred(escalation: Escalation, name: str, action: str, *, in_bulk: bool = False) -> str | None:
    """What keeps a reviewer from this choice, as far as the message tells. Resolving checks more."""
    is_sender = same_person(name, escalation.principal)
    if action == "approve" and is_sender:
        return f"You submitted {'its' if in_bulk else 'this'} plan, so somebody else must approve it."
    if not is_among(name, escalation.reviewers) and not (action == "answer" and is_sender):
        return f"A rule leaves this escalation to {', '.join(escalation.reviewers)}."
    return unseen_amendment(escalation, action) if in_bulk else None


def unseen_amendment(escalation: Escalation, action: str) -> str | None:
    """A decision in bulk shows no arguments, so it cannot be the second look at an amendment."""
    if action == "approve" and escalation.amended_by and len(escalation.approved_by) + escalation.approvals_needed > 1:
        return f"{escalation.amended_by[-1]} has amended its arguments, so look at them and approve it by itself."
    return None


def _approving(escalation: Escalation, setting: Setting | None, *, may_amend: bool = True) -> dict[str, str]:
    """Nothing for a call that one approval settles."""
    if escalation.approvals_needed > 1:
        words = f"Add your approval. The call then waits for {escalation.approvals_needed - 1} more."
    elif setting and setting.is_divided:
        words = "Add your approval. The call is made once each of its rules has been met."
    elif escalation.approved_by:
        words = "Make the call, with its arguments as they are."
    else:
        return {}
    return {"approve": f"{words} If you amend the arguments, the count starts again." if may_amend else words}


def choices_for(escalation: Escalation, setting: Setting | None = None) -> dict[str, str]:
    """With no `setting`, what is said of a step in a group holds for any group."""
    if escalation.step_id is None:
        return CHOICES | {"fail": "End the plan as failed. Its writes stand."}
    if escalation.undo:
        return UNDO_CHOICES | _approving(escalation, setting) | (STOPPED_CHOICES if setting and setting.stop else {})
    choices = CHOICES | (
        STEP_CHOICES if _is_about_a_whole_step(escalation) else POLL_CHOICES if _is_about_a_poll(escalation) else {}
    )
    choices |= _approving(escalation, setting) | (READ_CHOICES if escalation.effect == "read" else {})
    if setting and setting.stop:
        return choices | STOPPED_CHOICES
    if setting and setting.is_a_group:
        choices["skip"] = "Go on without this group's output. Its writes that were not undone stay."
    if setting and setting.undoes_the_plan:
        undone = "The plan is then rolled back: its writes that are known to stand, and have an undo, are undone."
        choices |= {"fail": f"Give up on this step. {undone}", "reject": f"{choices['reject']} {undone}"}
    elif setting and setting.fails:
        writes = "is rolled back" if setting.rolls_back else "fails, with its writes left as they are"
        choices["fail"] = f"Give up on this step. Just {setting.fails} {writes}, and the plan goes on."
        if setting.rolls_back and "resend" in escalation.actions and escalation.effect != "read":
            choices["fail"] += " This call's own write is not undone, and may stand."
    elif not setting and "." in escalation.step_id:
        choices["fail"] = "Give up on this step. The plan fails, unless a group around the step handles that."
    return choices


def meaning_in_bulk(escalation: Escalation, action: str, setting: Setting | None = None) -> str:
    """Escalations that are decided together take no arguments and no output."""
    plain = {
        "approve": "Make the call, with its arguments as they are.",
        "retry": "Call again, with fresh attempts." if escalation.tool else STEP_CHOICES["retry"],
        "done": UNDO_CHOICES["done"] if escalation.undo else "It happened. The plan goes on.",
    }
    if _is_about_a_poll(escalation):
        plain |= {"retry": "Poll for as long again.", "done": "The plan goes on, with no output from the step."}
    plain |= _approving(escalation, setting, may_amend=False) | (STOPPED_CHOICES if setting and setting.stop else {})
    return (choices_for(escalation, setting) | plain)[action]


def headline(escalation: Escalation) -> str:
    if _is_about_a_whole_step(escalation):
        return f"The step {escalation.step_id} could not finish"
    if _is_about_a_poll(escalation):
        return f"{escalation.tool} has not given what the step polls for"
    return HEADLINES.get(escalation.reason, "{} needs a person").format(escalation.tool or "The plan")


def what_it_does(step: Step) -> str:
    if isinstance(step.sleep, timedelta):
        return f"sleep {spell_duration(step.sleep.total_seconds())}"
    if step.sleep is not None:
        return f"sleep {step.sleep}" if isinstance(step.sleep, str) else f"sleep until {step.sleep:%Y-%m-%dT%H:%M:%SZ}"
    if step.agent:
        actions = ", ".join(step.agent.allowed_actions)
        return f"agent with {actions}" if actions else "agent that answers"
    if step.steps:
        return f"group of {counted(len(step.steps), 'step')}"
    if step.compute:
        return f"compute {', '.join(step.compute)}"
    if step.poll:
        return f"poll {step.tool}"
    return f"wait for {step.wait_for}" if step.wait_for else step.tool or step.kind


def after_a_lost_reply(tool: ToolSpec) -> str:
    if tool.procedure:
        return "it is as for the tool that the procedure was calling"
    otherwise = "a person is asked"
    if tool.lookup:
        otherwise = f"{name_of(tool.lookup)} finds out after {spell_duration(tool.settle)}"
    return {
        "read": "it is retried",
        "idempotent": "it is retried, since a repeat changes nothing",
        "keyed": f"it is retried with its key for {spell_duration(tool.key_ttl)}, then {otherwise}",
        "write": otherwise,
    }[tool.effect]


def undone_by(tool: ToolSpec) -> str:
    if tool.effect == "read":
        return "-"
    if tool.procedure:
        return "as its steps can be"
    return name_of(tool.undo) if tool.undo else "cannot be undone"


def narrate(event: e.Event, at: float) -> str | None:
    """None for an event that is only bookkeeping."""
    match event:
        case e.Submitted():
            return "submitted"
        case e.Accepted():
            return f"accepted, with {', '.join(sorted(set(event.pins.values()))) or 'no tools'}"
        case e.Scheduled(waiting_on=str(), due=due):
            return (
                f"waits {spell_duration(due - at)} for {event.waiting_on}"
                if due and due > at
                else f"waits for {event.waiting_on}"
            )
        case e.Expanded():
            return f"has {counted(event.count, 'item')}, to run {event.parallel} at a time"
        case e.Opened():
            return "its steps begin"
        case e.GroupStopping():
            return f"starts no more of its steps ({event.error.kind})"
        case e.Undoing(group=group) if group:
            return f"{group} rolls back, and undoes {event.write}"
        case e.CallbacksIssued():
            return "it has its callback URLs"
        case e.Called():
            return "it is a single call" + "".join(
                f", with the {name} {text}" for name, text in (("scope", event.scope), ("key", event.key)) if text
            )
        case e.Joined():
            return f"it repeats the call of plan {event.plan_id}"
        case e.Answered():
            return "a caller is given its result" if event.is_final else "a caller is told that it has not ended"
        case e.Continued():
            return f"plan {event.by} continues it"
        case e.Inherited(plans=plans) if plans:
            return f"it inherits {counted(len(event.writes), 'write')} from {', '.join(plans)}"
        case e.Took():
            return f"takes the inherited write {event.source}"
        case e.Cleared() if is_inherited(event.job):
            return "a step has taken it"
        case e.ModelReplied():
            return f"the model replies, for {event.tokens:,} tokens"
        case e.ModelCorrected():
            return f"the model is told: {event.text}"
        case e.ModelAnswered():
            return "the model answers in its own words"
        case e.Warned():
            return f"warning: {event.text}"
        case e.Signalled():
            return f"the signal {event.name} came"
        case e.Intended(intent=intent):
            verb = {"lookup": "looks up with", "verify": "verifies with"}.get(intent.purpose, "calls")
            return f"{verb} {intent.tool}, attempt {intent.attempt}"
        case e.Returned(outcome="unmet" | "refuted"):
            found = "is not as wanted yet" if event.outcome == "unmet" else "tells of a failure"
            return f"the reading, after {event.latency_ms:.0f} ms, {found}: {event.message}"
        case e.Returned():
            return f"{event.outcome} after {event.latency_ms:.0f} ms" + (f": {event.message}" if event.message else "")
        case e.ReturnedLate():
            return f"an earlier call reports late: {event.outcome}"
        case e.Doubted():
            return "its effect is in doubt"
        case e.Cleared():
            return f"it had no effect, says the {event.by}"
        case e.FellBack():
            return "turns to its fallback"
        case e.Escalated():
            return f"escalated as {event.reason} ({event.escalation_id})"
        case e.Resolved():
            return f"{event.by} chose {event.action}{amended_in(event)}{_why(event.note)}"
        case e.Ended():
            return f"ended: {event.status}" + (f" ({event.error.kind})" if event.error else "")
        case e.Identified():
            return f"it is {event.principal}'s"
        case e.Held() | e.Resumed():
            return f"{event.by} chose {'hold' if isinstance(event, e.Held) else 'resume'}{_why(event.note)}"
        case e.Stopping(by=str()):
            return f"{event.by} chose {'cancel' if event.status == 'cancelled' else 'rollback'}{_why(event.note)}"
        case e.StatusChanged() | e.Finished():
            return f"the plan is now {event.status}"
        case _:
            return None


def _why(note: str | None) -> str:
    return f": {note}" if note else ""
