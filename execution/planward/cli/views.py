"""Plans, steps and cases in plain words."""

from planward.cli.terminal import COLOURS, brief, clock, command, note, say, table
from planward.contracts.messages import Escalation, StateChange, StateSnapshot, StepSnapshot
from planward.machine.masking import Mask
from planward.service import Service
from planward.text import choices_for, counted, known

_LATEST_CALLS = 6


def detail(step: StepSnapshot | StateChange, mask: Mask) -> str:
    """The one thing worth saying about a step beside its status."""
    if waiting_on := getattr(step, "waiting_on", None):
        due = getattr(step, "due", None)
        return f"for {waiting_on}" + (f", until {clock(due)}" if due else "")
    if step.error:
        return brief(f"{step.error.kind}: {mask(step.error.message)}", 200)
    if step.status == "success" and (used := step.usage):
        cost = f"{counted(used.iterations, 'iteration')}, {counted(used.tool_calls, 'call')}, {used.tokens:,} tokens"
        return f"{brief(mask(step.output))} ({cost})"
    if step.status == "success":
        return ("(done before, by another plan) " if step.deduplicated else "") + (
            "" if step.output is None else brief(mask(step.output))
        )
    return ""


def show_steps(plan: StateSnapshot, mask: Mask) -> None:
    rows = [(name, s.tool, s.status, s.attempts or "", detail(s, mask)) for name, s in plan.steps.items()]
    table(("STEP", "TOOL", "STATUS", "ATTEMPTS", "DETAIL"), rows)
    say()
    show_ending(plan, mask)


def show_ending(plan: StateSnapshot, mask: Mask, *, err: bool = False) -> None:
    say(f"Plan {plan.plan_id}: {plan.status}", COLOURS.get(plan.status), err=err)
    for warning in plan.warnings:
        say(f"  warning: {warning}", "yellow", err=err)
    if plan.error:
        for line in f"{plan.error.kind}: {mask(plan.error.message)}".split("\n"):
            say(f"  {line}", err=err)
    if plan.output is not None:
        say(f"  output: {brief(mask(plan.output), None)}", err=err)
    for name, steps in plan.receipt:
        if steps:
            say(f"  {name}: {brief(', '.join(steps), 500)}", err=err)


def show_case(service: Service, case: Escalation, *, err: bool = False) -> None:
    plan = service.status(case.plan_id) if case.plan_id and case.reason != "dead_letter" else None
    calls = [call for call in service.events(plan.plan_id) if call.step_id == case.step_id] if plan else []
    facts = [
        ("Escalation", f"{case.escalation_id} ({case.reason}), opened {clock(case.timestamp)}"),
        ("Plan", case.plan_id),
        ("Goal", plan and plan.goal and brief(plan.goal, 300)),
        ("Principal", case.principal),
        ("Applied", plan and brief(", ".join(plan.receipt.applied), 300)),
        ("Step", f"{case.step_id}, to undo it" if case.undo else case.step_id),
        ("Tool", case.tool and f"{case.tool}@{case.version}"),
        ("Arguments", case.args is not None and brief(case.args, None)),
        ("As the tool reads them", case.effective_args is not None and brief(case.effective_args, None)),
        ("Key", case.key),
        *(("Tried", f"{clock(c.timestamp)}  {c.purpose} {c.tool}: {c.outcome}") for c in calls[-_LATEST_CALLS:]),
        ("Reply", case.output is not None and brief(case.output, 1000)),
        ("Error", case.error and f"{case.error.kind}: {case.error.message}"),
        ("Question", case.question),
        ("Expires", case.expires_at and clock(case.expires_at)),
        ("Message", case.body and brief(case.body, 1000)),
        ("Known", known(case)),
    ]
    table((), [(name, fact) for name, fact in facts if fact], err=err)
    say(err=err)
    choices = choices_for(case)
    table((), [(f"  {action}", choices.get(action, "")) for action in case.actions], err=err)


def warn_if_no_worker(service: Service) -> None:
    if not service.has_workers():
        ways = "planward worker, or planward run with the plan's file" if service.embedded else "planward worker"
        note(f"No worker is listening. Plans wait until one starts: {ways}", "yellow")


def resolve_command(case: Escalation) -> str:
    """With a placeholder: a shell would read `done|skip` as a pipe, and resolve the case with the first."""
    resolve = command("escalations", "resolve", case.escalation_id)
    return f"{resolve} ACTION  # one of {', '.join(case.actions)}"
