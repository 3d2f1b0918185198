"""Plans, steps and escalations as the terminal shows them."""

import re
from collections.abc import Iterator
from itertools import accumulate

from planward.cli.terminal import COLOURS, brief, clock, command, note, plain, say, table
from planward.contracts.messages import AT_REST, ENDED, Escalation, StateChange, StateSnapshot, StepSnapshot
from planward.contracts.plan import ExecutionPlan, Step
from planward.contracts.references import as_text
from planward.contracts.values import Json
from planward.machine import caveats
from planward.machine.escalations import OUTSIDE_PLANS
from planward.machine.masking import Mask
from planward.machine.plan.graph import Graph
from planward.machine.plan.needed import unmet
from planward.previews import edges
from planward.service import Service
from planward.text import choices_for, counted, from_a_model, is_inherited, known, what_it_does, with_changes
from planward.verdicts import Verdict

_LATEST_CALLS = 6
_WARNINGS = 10
_ARROWS = {"next": "-->", "jump": "-->", "otherwise": "-. otherwise .->", "fails": "-. fails .->"}


def detail(step: StepSnapshot | StateChange, mask: Mask) -> str:
    """The one thing worth saying about a step beside its status."""
    if waiting_on := getattr(step, "waiting_on", None):
        due = getattr(step, "due", None)
        return f"for {waiting_on}" + (f", until {clock(due)}" if due else "")
    if step.error:
        return brief(f"{step.error.kind}: {mask(step.error.message)}", 200)
    mark = f"(in a model's own words: {brief(', '.join(step.model_words))}) " if step.model_words else ""
    if step.status == "success" and (used := step.usage):
        cost = f"{counted(used.iterations, 'iteration')}, {counted(used.tool_calls, 'call')}, {used.tokens:,} tokens"
        return f"{mark}{brief(mask(step.output))} ({cost})"
    if step.status == "success":
        return ("(done before, by another step or plan) " if step.deduplicated else "") + (
            "" if step.output is None else mark + brief(mask(step.output))
        )
    return ""


def show_steps(plan: StateSnapshot, mask: Mask) -> None:
    unknown = set(plan.receipt.unknown)

    def source(name: str) -> str:
        return f"(inherited{', and may or may not stand' if name in unknown else ''}) " if is_inherited(name) else ""

    def about(name: str, step: StepSnapshot) -> str:
        warnings = [] if step.usage or (name in unknown and is_inherited(name)) else step.warnings
        return "".join(f"({text}) " for text in warnings) + source(name) + detail(step, mask)

    rows = [(name, s.tool, s.status, s.attempts or "", about(name, s)) for name, s in plan.steps.items()]
    table(("STEP", "TOOL", "STATUS", "ATTEMPTS", "DETAIL"), rows)
    say()
    show_ending(plan, mask)
    if plan.inputs:
        say(f"  inputs: {brief(mask.inputs(plan.inputs), 1000)}")
    if plan.tenant:
        say(f"  tenant: {plan.tenant}")
    if plan.priority != "normal":
        say(f"  priority: {plan.priority}")


def show_ending(plan: StateSnapshot, mask: Mask, *, err: bool = False) -> None:
    say(f"Plan {plan.plan_id}: {plan.status}", COLOURS.get(plan.status), err=err)
    of_steps = [f"{name}: {text}" for name, step in plan.steps.items() for text in step.warnings]
    more = [f"and {len(of_steps) - _WARNINGS:,} more"] if of_steps[_WARNINGS:] else []
    for warning in [*plan.warnings, *of_steps[:_WARNINGS], *more]:
        say(f"  warning: {warning}", "yellow", err=err)
    if plan.error:
        for line in f"{plan.error.kind}: {mask(plan.error.message)}".split("\n"):
            say(f"  {line}", err=err)
    if plan.output is not None:
        say(f"  output: {brief(mask(plan.output), None)}", err=err)
    if plan.model_words:
        say(f"  {brief(from_a_model(plan.model_words), None)}", err=err)
    for name, steps in plan.receipt:
        if steps:
            say(f"  {name}: {listed(steps, 500)}", err=err)


def listed(names: list[str], limit: int) -> str:
    """As many ids as fit. None is cut, since the start of one may be another."""
    fitting = max(1, sum(end <= limit for end in accumulate(len(name) + 2 for name in names)))
    return ", ".join(names[:fitting]) + (f", … ({len(names):,} in all)" if names[fitting:] else "")


def show_line(service: Service, plan_id: str, *, err: bool = False) -> None:
    """The plans before and after this one."""
    with service.reading(plan_id) as reader:
        before, after = reader.state.predecessors, reader.state.successor
    if before:
        say(f"  continues: {', '.join(before)}", err=err)
    if after:
        say(f"  continued by: {after}", err=err)


def show_escalation(service: Service, escalation: Escalation, *, err: bool = False) -> None:
    escalation = service.as_it_stands(escalation)
    plan_id = None if escalation.reason in OUTSIDE_PLANS else escalation.plan_id
    plan = service.status(plan_id) if plan_id else None
    calls = [call for call in service.events(plan.plan_id) if call.step_id == escalation.step_id] if plan else []
    setting = service.setting(escalation)
    verdict = None if service.is_open(escalation.escalation_id) else service.verdict(escalation)
    fields = [
        ("Escalation", f"{escalation.escalation_id} ({escalation.reason}), opened {clock(escalation.timestamp)}"),
        ("Plan", escalation.plan_id),
        ("Goal", plan and plan.goal and brief(plan.goal, 300)),
        ("Principal", escalation.principal),
        ("Tenant", escalation.tenant),
        ("Applied", plan and listed(plan.receipt.applied, 300)),
        ("Step", f"{escalation.step_id}, to undo it" if escalation.undo else escalation.step_id),
        ("Tool", escalation.tool and f"{escalation.tool}@{escalation.version}"),
        ("Arguments", escalation.args is not None and brief(escalation.args, None)),
        ("As the tool reads them", escalation.effective_args is not None and brief(escalation.effective_args, None)),
        ("Note", escalation.model_words and brief(from_a_model(escalation.model_words), None)),
        ("Key", escalation.key),
        *(("Tried", f"{clock(c.timestamp)}  {c.purpose} {c.tool}: {c.outcome}") for c in calls[-_LATEST_CALLS:]),
        ("Reply", escalation.output is not None and brief(escalation.output, 1000)),
        ("Error", escalation.error and f"{escalation.error.kind}: {escalation.error.message}"),
        ("Question", escalation.question),
        ("Expires", escalation.expires_at and clock(escalation.expires_at)),
        (
            "Plans" if escalation.reason == "store_rewound" else "Message",
            escalation.body and brief(escalation.body, 1000),
        ),
        *(("Done needs", f"{need.name}, for {need.who}") for need in service.output_needs(escalation)),
        ("Reviewers", ", ".join(escalation.reviewers)),
        ("Known then" if verdict else "Known", known(escalation, setting)),
        *(_fields_of(verdict) if verdict else ()),
    ]
    table((), [(name, value) for name, value in fields if value], err=err)
    if not verdict:
        say(err=err)
        choices = choices_for(escalation, setting)
        table((), [(f"  {action}", choices.get(action, "")) for action in escalation.actions], err=err)


def _fields_of(verdict: Verdict) -> Iterator[tuple[str, str]]:
    yield "Decision", f"{verdict.by} chose {verdict.action}{with_changes(verdict.changed)}"
    given = {"Amended to": verdict.args, "Output": verdict.output, "Answer": verdict.answer, "Why": verdict.note}
    yield from ((name, brief(value, None)) for name, value in given.items() if value is not None)


def output_warnings(service: Service, escalation: Escalation, action: str, output: Json) -> list[str]:
    """What `done` would lack. Ask before resolving, since a closed escalation needs nothing."""
    needs = service.output_needs(escalation) if action == "done" else []
    return [problem.message for problem in unmet(needs, escalation.output if output is None else output)]


def warn_of_what_stands(service: Service, plan_id: str) -> None:
    """After a command has told only the plan's status."""
    if service.known_status(plan_id) in ENDED:
        with service.reading(plan_id) as reader:
            if caveat := caveats.of_plan(reader.state):
                note(plain(caveat), "yellow")


def warn_if_no_worker(service: Service, plan_status: str = "queued") -> None:
    if plan_status not in AT_REST and not service.has_workers():
        ways = "planward worker, or planward run with the plan's file" if service.embedded else "planward worker"
        note(f"No worker is listening. Plans wait until one starts: {ways}", "yellow")


def resolve_command(escalation: Escalation) -> str:
    """It says ACTION, not `done|skip`: pasted into a shell, that would be a pipe, and would choose `done`."""
    resolve = command("escalations", "resolve", escalation.escalation_id)
    return f"{resolve} ACTION  # one of {', '.join(escalation.actions)}"


def mermaid(plan: ExecutionPlan) -> Iterator[str]:
    """The lines of a flowchart."""
    yield "flowchart TD"
    yield from _flowchart(Graph(plan.steps), "", "    ")


def _flowchart(graph: Graph, group: str, indent: str) -> Iterator[str]:
    # Numbered, since Mermaid has keywords, such as `end`, that are fine as step ids.
    nodes = {step.step_id: f"{group}s{position}" for position, step in enumerate(graph.steps, 1)}
    for step in graph.steps:
        node, label = nodes[step.step_id], map(_escaped, _label(step, graph))
        if step.steps:
            yield f'{indent}subgraph {node} ["{", ".join(label)}"]'  # Mermaid leaves a title room for one line
            yield from _flowchart(graph.of_group(step), f"{node}_", f"{indent}    ")
            yield f"{indent}end"
        else:
            yield f'{indent}{node}["{"<br>".join(label)}"]'
    for source, target, kind in edges(graph):
        yield f"{indent}{nodes[source]} {_ARROWS[kind]} {nodes[target] if target else f'{group}done([end])'}"


def _label(step: Step, graph: Graph) -> Iterator[str]:
    yield step.step_id
    if not step.steps:
        yield what_it_does(step)
    if step.poll:
        yield f"until {step.poll.until}"
    if step.fallback:
        yield f"or {step.fallback.tool}"
    if step.for_each is not None:
        yield f"for each of {as_text(step.for_each)}"
    if step.when:
        yield f"when {step.when}"
    if graph.rolls_back(step):
        yield "rolled back if it fails"


def _escaped(text: str) -> str:
    return re.sub(r"[^\w .,@(){}\[\]'=!+*/:?|$-]|\$(?=\$)", lambda found: f"#{ord(found[0])};", brief(text, 60))
