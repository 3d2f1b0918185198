"""Steps and items as a plan's page shows them: a box in the graph, and a row in the waterfall."""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from planward.contracts.values import Json
from planward.machine import events as e
from planward.machine.job import PLAN, Job, undo_of
from planward.machine.projections import step_status, usage_of
from planward.machine.state import PlanState
from planward.previews import edges
from planward.text import counted, narrate, what_it_does
from planward.web.console import diagram
from planward.web.console.plan_view import PlanView
from planward.web.console.timeline import Span

# Most pressing first.
STATUSES = (
    "escalated",
    "failed",
    "undoing",
    "running",
    "waiting",
    "queued",
    "success",
    "rolled_back",
    "cancelled",
    "skipped",
    "pending",
)
PRESSING = STATUSES[:6]

_LATEST_SPANS = 100
_LATEST_MOMENTS = 300


class Data(NamedTuple):
    title: str
    text: str
    whole: bool


@dataclass(frozen=True)
class Row:
    """`earlier` counts the spans that are left out, which `worked` and `waited` include."""

    id: str
    does: str
    status: str
    is_item: bool
    spans: list[Span]
    earlier: int
    worked: float
    waited: float
    remark: str
    error: e.Fault | None
    escalation: str | None
    data: list[Data]
    then_all_of: Job | None = None  # on the last row of a step with more items than are shown


class Decision(NamedTuple):
    at: float
    by: str
    what: str
    note: str | None
    step_id: str = PLAN
    escalation: str | None = None


class Node(NamedTuple):
    """A box of the graph. `shares` are the statuses of a step's items, each with its start and width as fractions."""

    box: diagram.Box
    shape: str
    status: str
    title: str
    does: str
    aside: str
    shares: list[tuple[str, float, float]]


def status_of(state: PlanState, job: Job) -> str:
    """A step with items or agent calls shows their status, and a write that is being undone shows its undo's."""
    if undo := _unfinished_undo(state, job):
        return "escalated" if undo.escalation_id else "undoing"
    if state.is_leading(job):
        return "escalated" if any(state.jobs[name].escalation_id for name in job.active) else "running"
    return step_status(job)


def row(view: PlanView, job: Job, lines: int) -> Row:
    state, spans = view.state, view.timeline.spans(job.id, view.reader.now)
    acting = _unfinished_undo(state, job) or job
    below = (view.timeline.spans(item.id, view.reader.now) for item in state.items_of(job))
    counted = [span for span in chain(spans, *below) if span.kind != "leading"]
    return Row(
        id=job.id,
        does=does(job),
        status=status_of(state, job),
        is_item=job.index is not None,
        spans=spans[-_LATEST_SPANS:],
        earlier=max(0, len(spans) - _LATEST_SPANS),
        worked=sum(span.seconds for span in counted if span.working),
        waited=sum(span.seconds for span in counted if not span.working),
        remark=view.mask(" ".join(_remarks(state, job, acting))),
        error=acting.error,
        escalation=acting.escalation_id,
        data=[Data(title, *view.text(data, lines)) for title, data in _data(view, job)],
    )


def row_of_the_plan(view: PlanView) -> Row:
    """The plan's own waits: for the first worker, and for a person if it fails as a whole."""
    spans = view.timeline.spans(PLAN, view.reader.now)
    waited = sum(span.seconds for span in spans)
    return Row(PLAN, "", "", False, spans[-_LATEST_SPANS:], 0, 0, waited, "", None, None, [])


def notable_items(state: PlanState, step: Job, most: int) -> list[Job]:
    """The most pressing of its items, in their order."""
    pressing = heapq.nsmallest(most, state.items_of(step), key=lambda item: STATUSES.index(status_of(state, item)))
    return sorted(pressing, key=lambda item: item.index or 0)


def data_of_the_plan(view: PlanView, lines: int) -> list[Data]:
    state = view.state
    parts = {"Output": view.reader.value(state.output), "Metadata": state.accepted and state.plan.metadata}
    return [Data(title, *view.text(data, lines)) for title, data in parts.items() if data]


def decisions(view: PlanView) -> list[Decision]:
    found = []
    for at, step_id, event, undo in view.timeline.decisions:
        match event:
            case e.Resolved():
                what = "closed a case" if event.action == "withdraw" else f"chose {event.action}"
                what += ", with amended arguments," if event.args else ""
                what += (" for the undo of" if undo else " for") if step_id else " for the plan"
                found.append(Decision(at, event.by, what, event.note, step_id, event.escalation_id))
            case e.Held() | e.Resumed():
                what = "put the plan on hold" if isinstance(event, e.Held) else "resumed the plan"
                found.append(Decision(at, event.by, what, event.note))
            case e.Stopping(by=str(by)):
                if found and found[-1][:3] == (at, by, "resumed the plan"):  # stopping lifts a hold by itself
                    found.pop()
                what = "cancelled the plan" if event.status == "cancelled" else "rolled the plan back"
                found.append(Decision(at, by, what, event.note))
            case e.Signalled():
                found.append(Decision(at, "", f"The signal {event.name} came", None))
    return found


def history(view: PlanView, job: Job) -> list[tuple[float, str]]:
    told = []
    for at, _, event, undo in view.timeline.moments.get(job.id, [])[-_LATEST_MOMENTS:]:
        if isinstance(event, e.CallChosen):
            told.append((at, f"the model chooses {view.state.jobs[event.call].label} ({event.call})"))
        elif words := narrate(event, at):
            told.append((at, view.mask(f"its undo: {words}" if undo else words)))
    return told


def graph(state: PlanState, statuses: dict[str, str], focus: int) -> tuple[diagram.Diagram, list[Node]]:
    def look(job: Job) -> object:
        return statuses[job.id] if _shape(job) in ("call", "wait") else job.id

    drawn = diagram.draw({name: look(state.jobs[name]) for name in statuses}, edges(state.graph), focus)
    return drawn, [_node(state, statuses, box) for box in drawn.boxes]


def does(job: Job) -> str:
    return job.label if job.step.kind == "tool" else what_it_does(job.step)


def _unfinished_undo(state: PlanState, job: Job) -> Job | None:
    name = undo_of(job.id)
    return state.jobs[name] if name in state.jobs and not state.jobs[name].ending else None


def _shape(job: Job) -> str:
    step = job.step
    return "agent" if step.agent else "each" if step.for_each is not None else "call" if step.tool else "wait"


def _node(state: PlanState, statuses: dict[str, str], box: diagram.Box) -> Node:
    if not box.steps:
        return Node(box, "end", "", "end", "", "", [])
    job = state.jobs[box.steps[0]]
    if (count := len(box.steps)) > 1:
        among = Counter(statuses[name] for name in box.steps)
        status, span = min(among, key=STATUSES.index), f"{box.steps[0]} … {box.steps[-1]}"
        aside = f"{among[status]:,} of them" if len(among) > 1 else ""
        return Node(box, "many", status, f"{count:,} steps", span, aside, _shares(among, count) if aside else [])
    among = Counter(status_of(state, item) for item in state.items_of(job))
    if job.step.agent:
        aside = counted(job.launched, "call") if job.turn.moves else ""
    elif job.step.for_each is not None:
        aside = f"{job.launched - len(job.active):,}/{job.for_each.count:,}" if job.for_each.items else "for each"
    else:
        attempts = f"{job.attempts} attempts" if job.attempts > 1 else ""
        aside = "fallback" if job.request.primary else attempts or ("conditional" if job.step.when else "")
    shares = _shares(among, job.for_each.count) if job.for_each.count else []
    return Node(box, _shape(job), statuses[job.id], job.id, does(job), aside, shares)


def _shares(among: Counter[str], total: int) -> list[tuple[str, float, float]]:
    # One failure among thousands must still show.
    weights = {status: max(among[status], total / 30) for status in STATUSES if among[status]}
    whole, shares, start = sum(weights.values()) + total - among.total(), [], 0.0
    for status, weight in weights.items():
        shares.append((status, start, weight / whole))
        start += weight / whole
    return shares


def _remarks(state: PlanState, job: Job, acting: Job) -> Iterator[str]:
    step = job.step
    if acting.waiting_on and not state.is_leading(job):
        waits_for = f"its next {acting.waiting_on}" if acting.waiting_on.isalpha() else acting.waiting_on
        yield f"{'Its undo' if acting.undoes else 'It'} waits for {waits_for}."
    if job.uncertain:
        yield "Its write may or may not stand."
    if job.deduplicated:
        yield "Another step had made this call, so it was not made again."
    if job.request.primary:
        yield f"It fell back from {job.request.primary.tool}."
    if job.request.amendment:
        yield "A person amended its arguments."
    if not job.is_step:
        return
    if step.when and state.accepted:
        yield f"It runs when {step.when}."
    if job.for_each.items:
        yield f"It has {counted(job.for_each.count, 'item')}, to call {job.for_each.parallel} at a time."
    if step.agent and job.turn.moves:
        used = usage_of(job)
        yield f"Iterations: {used.iterations}. Calls: {used.tool_calls}. Tokens: {used.tokens:,}."


def _data(view: PlanView, job: Job) -> Iterator[tuple[str, Json]]:
    state, value, step = view.state, view.reader.value, job.step
    if not state.accepted:  # until then nobody knows which fields are sensitive
        return
    if sent := job.args or job.given:
        yield "Input", value(sent)
        yield from [("Input, as the tool reads it", value(job.value))] if job.value else []
    elif step.agent:
        yield "Input, as written", {name: part for name, part in step.agent.prompt.items() if part}
    elif step.tool:
        yield (
            "Input of each item, as written" if job.is_step and _shape(job) == "each" else "Input, as written",
            step.args,
        )
    if job.output:
        yield "Output", value(job.output)
    if job.verified:
        yield "Read back", value(job.verified)
    if undo_of(job.id) in state.jobs and (undo := state.jobs[undo_of(job.id)]).args:
        yield f"Input of its undo, {undo.label}", value(undo.args)
