"""Plans, steps and cases in plain words."""

from planward.cli.terminal import COLOURS, brief, clock, command, say, table
from planward.contracts.durations import spell_duration
from planward.contracts.messages import Escalation, StateChange, StateSnapshot, StepSnapshot
from planward.tools.registry import Registered

KNOWN = {
    "exhausted": "The call had no effect, and its attempts are used up.",
    "unauthorized": "The service refused the credentials. The call had no effect.",
    "failed": "The step failed with no effect. Earlier writes of the plan may stand.",
    "in_doubt": "Nobody knows whether the call took effect. Look in the service before you choose.",
    "unverified": "The service reported success, but the change could not be read back.",
    "invalid_output": "The service replied with something that breaks the tool's contract. A write may stand.",
    "late_effect": "A call took effect after it had been given up on. Put that right in the service.",
    "dead_letter": "This message could not become a plan, and none of it ran.",
}
CHOICES = {
    "retry": "Call again, with fresh attempts. You may amend the arguments.",
    "done": "It happened. The plan goes on, with the output that you give.",
    "resend": "It did not happen. Call again; if it did happen, it will happen twice.",
    "recheck": "Run the tool's lookup or verification again. This changes nothing in the service.",
    "skip": "Go on without this step.",
    "fail": "End the plan as failed.",
    "dismiss": "Close this case. Nothing else happens.",
}


def detail(step: StepSnapshot | StateChange) -> str:
    """The one thing worth saying about a step beside its status."""
    if waiting_on := getattr(step, "waiting_on", None):
        return f"for {waiting_on}"
    if step.error:
        return brief(f"{step.error.kind}: {step.error.message}", 200)
    if step.status == "success":
        return ("(done before, by another plan) " if step.deduplicated else "") + brief(step.output)
    return ""


def show_ending(plan: StateSnapshot, *, err: bool = False) -> None:
    say(f"Plan {plan.plan_id}: {plan.status}", COLOURS.get(plan.status), err=err)
    for warning in plan.warnings:
        say(f"  warning: {warning}", "yellow", err=err)
    if plan.error:
        for line in f"{plan.error.kind}: {plan.error.message}".split("\n"):
            say(f"  {line}", err=err)
    if plan.output is not None:
        say(f"  output: {brief(plan.output, None)}", err=err)
    for name, steps in plan.receipt:
        if steps:
            say(f"  {name}: {brief(', '.join(steps), 500)}", err=err)


def show_case(case: Escalation, *, err: bool = False) -> None:
    facts = {
        "Escalation": f"{case.escalation_id} ({case.reason}), opened {clock(case.timestamp)}",
        "Plan": case.plan_id,
        "Step": case.step_id,
        "Tool": case.tool and f"{case.tool}@{case.version}",
        "Arguments": None if case.args is None else brief(case.args, None),
        "Attempts": case.attempts or None,
        "Key": case.key,
        "Reply": None if case.output is None else brief(case.output, 1000),
        "Error": case.error and f"{case.error.kind}: {case.error.message}",
        "Question": case.question,
        "Message": case.body and brief(case.body, 1000),
        "Known": KNOWN.get(case.reason),
    }
    table((), [(name, fact) for name, fact in facts.items() if fact is not None], err=err)
    say(err=err)
    table((), [(f"  {action}", CHOICES.get(action, "")) for action in case.actions], err=err)


def resolve_command(case: Escalation) -> str:
    """With a placeholder: a shell would read `done|skip` as a pipe, and resolve the case with the first."""
    resolve = command("escalations", "resolve", case.escalation_id)
    return f"{resolve} ACTION  # one of {', '.join(case.actions)}"


def after_a_lost_reply(entry: Registered) -> str:
    policy = entry.policy
    lookup = policy.lookup
    otherwise = "a person is asked"
    if lookup:
        otherwise = f"{lookup.tool} finds out after {spell_duration(lookup.settle.total_seconds())}"
    return {
        "read": "it is retried",
        "idempotent": "it is retried, since a repeat changes nothing",
        "keyed": f"it is retried with its key for {spell_duration(policy.key_ttl.total_seconds())}, then {otherwise}",
        "write": otherwise,
    }[policy.effect]


def undone_by(entry: Registered) -> str:
    if entry.policy.effect == "read":
        return "-"
    return entry.policy.undo.tool if entry.policy.undo else "cannot be undone"
