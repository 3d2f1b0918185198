"""Escalations, choices, tools and a journal's events in plain words, for the command line and the console."""

from datetime import timedelta

from planward.contracts.durations import spell_duration
from planward.contracts.messages import Escalation
from planward.contracts.plan import Step
from planward.machine import events as e
from planward.machine.tool_spec import ToolSpec, name_of

KNOWN = {
    "exhausted": "The call had no effect, and its attempts are used up.",
    "unauthorized": "The service refused the credentials. The call had no effect.",
    "failed": "It failed with no effect of its own. Earlier writes of the plan may stand.",
    "in_doubt": "Nobody knows whether the call took effect. Look in the service before you choose.",
    "unverified": "The service reported success, but the change could not be read back.",
    "invalid_output": "The service replied with something that breaks the tool's contract. A write may stand.",
    "undo_failed": "The undo had no effect, so the step's write still stands.",
    "approval": "The call is not made until someone approves it.",
    "question": "The tool needs an answer, and has changed nothing.",
    "late_effect": "A call took effect, or may have, after it had been given up on. Put that right in the service.",
    "dead_letter": "This message could not become a plan, and none of it ran.",
    "store_rewound": "Redis has lost some of what it had, as in a failover or a restore. No write is repeated blindly.",
    "plan_stuck": "Planward fails whenever it looks at this plan, and cannot tell what became of its writes.",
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
    "dismiss": "Close this case. Nothing else happens.",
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


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def status_sentence(plan_id: str, status: str) -> str:
    ended = {"success": "has succeeded", "failed": "has failed"}
    return f"Plan {plan_id} {ended.get(status) or 'is ' + status.replace('_', ' ')}."


def _is_about_a_whole_step(escalation: Escalation) -> bool:
    return escalation.step_id is not None and escalation.tool is None


def known(escalation: Escalation) -> str | None:
    return STEP_KNOWN if _is_about_a_whole_step(escalation) else KNOWN.get(escalation.reason)


def certainty(escalation: Escalation) -> tuple[str | None, str | None]:
    fallback = known(escalation), None
    return CERTAINTY.get(escalation.reason, fallback) if escalation.tool else fallback


def choices_for(escalation: Escalation) -> dict[str, str]:
    if escalation.step_id is None:
        return CHOICES | {"fail": "End the plan as failed. Its writes stand."}
    if _is_about_a_whole_step(escalation):
        return STEP_CHOICES
    return UNDO_CHOICES if escalation.undo else CHOICES


def meaning_in_bulk(escalation: Escalation, action: str) -> str:
    """Escalations that are decided together take no arguments and no output."""
    plain = {
        "approve": "Make the call, with its arguments as they are.",
        "retry": "Call again, with fresh attempts." if escalation.tool else STEP_CHOICES["retry"],
        "done": UNDO_CHOICES["done"] if escalation.undo else "It happened. The plan goes on.",
    }
    return (choices_for(escalation) | plain)[action]


def headline(escalation: Escalation) -> str:
    if _is_about_a_whole_step(escalation):
        return f"The step {escalation.step_id} could not finish"
    return HEADLINES.get(escalation.reason, "{} needs a person").format(escalation.tool or "The plan")


def what_it_does(step: Step) -> str:
    if isinstance(step.sleep, timedelta):
        return f"sleep {spell_duration(step.sleep.total_seconds())}"
    if step.sleep is not None:
        return f"sleep {step.sleep}" if isinstance(step.sleep, str) else f"sleep until {step.sleep:%Y-%m-%dT%H:%M:%SZ}"
    if step.agent:
        return f"agent with {', '.join(step.agent.allowed_actions)}"
    return f"wait for {step.wait_for}" if step.wait_for else step.tool or step.kind


def after_a_lost_reply(tool: ToolSpec) -> str:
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
            return f"has {counted(event.count, 'item')}, to call {event.parallel} at a time"
        case e.ModelReplied():
            return f"the model replies, for {event.tokens:,} tokens"
        case e.ModelCorrected():
            return f"the model is told: {event.text}"
        case e.Signalled():
            return f"the signal {event.name} came"
        case e.Intended(intent=intent):
            verb = {"lookup": "looks up with", "verify": "verifies with"}.get(intent.purpose, "calls")
            return f"{verb} {intent.tool}, attempt {intent.attempt}"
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
            amended = ", with amended arguments" if event.args else ""
            return f"{event.by} chose {event.action}{amended}{_why(event.note)}"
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
