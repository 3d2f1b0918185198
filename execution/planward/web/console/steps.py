"""Steps and items as a plan's page shows them: a box in the graph, and a row in the waterfall."""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from planward.contracts.durations import spell_duration
from planward.contracts.files import File
from planward.contracts.values import Json
from planward.machine import caveats, model_words, projections
from planward.machine import events as e
from planward.machine.job import PLAN, Inheritance, Job, NotMade, Pending, is_listed, path_in, undo_of
from planward.machine.projections import is_on_hold, step_status, usage_of
from planward.machine.state import PlanState
from planward.previews import Edge, edges, maker_of
from planward.text import amended_in, counted, narrate, what_it_does
from planward.web.console import diagram
from planward.web.console.plan_view import PlanView
from planward.web.console.rendering import SIZE
from planward.web.console.timeline import Span

# Most pressing first.
STATUSES = (
    "escalated",
    "failed",
    "undoing",
    "running",
    "held",
    "waiting",
    "queued",
    "finished",
    "success",
    "rolled_back",
    "cancelled",
    "skipped",
    "pending",
)
PRESSING = STATUSES[:7]

# Among many that went well, one that was rolled back stands out.
_NOTABLE = (*PRESSING, "finished", "rolled_back", "success", "cancelled", "skipped", "pending")

_LATEST_SPANS = 100
_LATEST_MOMENTS = 300


class Data(NamedTuple):
    title: str
    text: str
    whole: bool
    files: dict[str, File]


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
    caveat: str | None
    error: e.Fault | None
    escalation: str | None
    data: list[Data]
    is_indented: bool = False
    then_all_of: Job | None = None  # on the last row of a step that leads more than are shown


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
    """A step that leads others shows their status, and a write that is being undone shows its undo's.

    One that programs know as a success is only `finished` if some of its items or steps were not.
    """
    if is_on_hold(state, job):
        return "held"
    if undo := _unfinished_undo(state, job):
        return "escalated" if undo.escalation_id else "undoing"
    if not state.is_leading(job):
        is_short = job.ending == "success" and not job.step.agent and caveats.shortfall(state, job)
        return "finished" if is_short else step_status(job)
    among = {status_of(state, one) for one in _held_up_by(state, job)}
    if "escalated" in among:
        return "escalated"
    if state.held and not among & {"running", "undoing"}:
        return "held"
    if job.group and job.group.undos_begun:
        return "undoing"
    return "waiting" if among == {"waiting"} and not job.step.agent else "running"


def _held_up_by(state: PlanState, leader: Job) -> Iterator[Job]:
    """The jobs below it that are under way and lead no others, and the write that a group there is undoing."""
    for job in (leader, *state.open_below(leader)):
        if not state.is_leading(job):
            yield from () if isinstance(job.phase, Pending) else [job]
        elif (group := job.group) and group.undo_order:
            write = state.jobs[group.undo_order[group.undos_begun - 1]]
            yield from [write] if _unfinished_undo(state, write) else ()


def row(view: PlanView, job: Job, lines: int) -> Row:
    state, spans = view.state, view.timeline.spans(job.id, view.reader.now)
    acting = _unfinished_undo(state, job) or job
    below = [span for one in state.below(job) for span in view.timeline.spans(one.id, view.reader.now)]
    counted = [span for span in spans + below if span.kind != "leading"]
    if job.group:  # it makes no call of its own, so its row has those of its steps
        spans = sorted(counted, key=lambda span: span.start)
    return Row(
        id=job.id,
        does=does(job),
        status=status_of(state, job),
        is_item=job.index is not None,
        spans=spans[-_LATEST_SPANS:],
        earlier=max(0, len(spans) - _LATEST_SPANS),
        worked=sum(span.seconds for span in counted if span.working),
        waited=sum(span.seconds for span in counted if not span.working),
        remark=view.mask(" ".join(_remarks(view, job, acting))),
        caveat=caveats.of_step(state, job),
        error=acting.error,
        escalation=acting.escalation_id,
        data=[Data(title, *view.text(data, lines)) for title, data in _data(view, job)],
    )


def row_of_the_plan(view: PlanView) -> Row:
    """The plan's own waits: for the first worker, and for a person if it fails as a whole."""
    spans = view.timeline.spans(PLAN, view.reader.now)
    waited = sum(span.seconds for span in spans)
    return Row(PLAN, "", "", False, spans[-_LATEST_SPANS:], 0, 0, waited, "", None, None, None, [])


def notable_items(state: PlanState, step: Job, most: int) -> list[Job]:
    """The most pressing of its items, or of a group's steps, in their order."""
    led = state.led_by(step)
    places = heapq.nsmallest(most, range(len(led)), key=lambda place: _NOTABLE.index(status_of(state, led[place])))
    return [led[place] for place in sorted(places)]


def counts_by_step(state: PlanState, step: Job) -> dict[str, dict[str, int]]:
    """For a `for_each` of groups: how each of their steps stands, over the items that have begun."""
    found: dict[str, Counter[str]] = {}
    for item in state.items_of(step) if step.for_each.count else ():
        for one in state.led_by(item):
            found.setdefault(one.step.step_id, Counter())[status_of(state, one)] += 1
    return {name: {status: among[status] for status in STATUSES if among[status]} for name, among in found.items()}


def inherited(state: PlanState) -> list[Job]:
    """The inherited writes that no step has taken."""
    return [job for name in state.inheritance if not isinstance((job := state.jobs[name]).effect, NotMade)]


def receipt(state: PlanState) -> dict[str, list[str]]:
    """With the writes that its steps rely on, and other steps have made."""
    shared = [job.id for job in state.jobs if caveats.is_made_elsewhere(state, job)]
    return dict(projections.receipt(state)) | {"deduplicated": shared}


def failures(state: PlanState) -> int:
    """Each counts once, and not again for the step that leads it."""
    return sum(
        job.ending == "failed" and is_listed(job.id) and not (job.launched or job.is_group) for job in state.jobs
    )


def data_of_the_plan(view: PlanView, lines: int) -> list[Data]:
    state = view.state
    output = _marked("Output", model_words.in_plan_output(state))
    parts = {
        "Inputs": view.mask.inputs(state.plan.inputs),
        output: view.reader.value(state.output),
        "Metadata": state.accepted and state.plan.metadata,
    }
    return [Data(title, *view.text(data, lines)) for title, data in parts.items() if data]


def decisions(view: PlanView) -> list[Decision]:
    found = []
    for at, step_id, event, undo in view.timeline.decisions:
        match event:
            case e.Resolved():
                what = "closed an escalation" if event.action == "withdraw" else f"chose {event.action}"
                what += f"{view.mask(amended)}," if (amended := amended_in(event)) else ""
                what += (" for the undo of" if undo else " for") if step_id else " for the plan"
                found.append(Decision(at, event.by, what, event.note, step_id, event.escalation_id))
            case e.Held() | e.Resumed():
                what = "put the plan on hold" if isinstance(event, e.Held) else "resumed the plan"
                found.append(Decision(at, event.by, what, event.note))
            case e.Stopping(by=str(by)):
                if found and found[-1][:3] == (at, by, "resumed the plan"):  # stopping lifts a hold by itself
                    found.pop()
                what = "cancelled the plan" if event.status == "cancelled" else "asked for a rollback"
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


def graph(state: PlanState, group: str, shown: list[Job]) -> dict[str, Any]:
    """What `plan_graph.html` takes, for the plan or a group. A large one is drawn around the steps that are `shown`."""
    order = state.graph_in(group)
    statuses = {(path := path_in(group, name)): status_of(state, state.jobs[path]) for name in order.needs}
    names = [job.id for job in shown] or list(statuses)
    focus = next((name for name in names if statuses[name] in PRESSING), names[0])

    def look(job: Job) -> object:
        return statuses[job.id] if _shape(job) in ("call", "wait") else job.id

    ways = [Edge(path_in(group, one), other and path_in(group, other), kind) for one, other, kind in edges(order)]
    drawn = diagram.draw({name: look(state.jobs[name]) for name in statuses}, ways, list(statuses).index(focus))
    return {
        "diagram": drawn,
        "nodes": [_node(state, statuses, box) for box in drawn.boxes],
        "pages": {name: position // SIZE + 1 for position, name in enumerate(statuses)},
    }


def does(job: Job) -> str:
    if job.step.kind == "tool" or job.tool:  # a group's, once it has fallen back
        return f"poll {job.label}" if job.step.poll and not job.request.primary else job.label
    return what_it_does(job.step)


def _unfinished_undo(state: PlanState, job: Job) -> Job | None:
    name = undo_of(job.id)
    return state.jobs[name] if name in state.jobs and not state.jobs[name].ending else None


def _shape(job: Job) -> str:
    step = job.step
    if step.agent or step.for_each is not None:
        return "agent" if step.agent else "each"
    return "group" if step.steps or job.group else "call" if step.tool or step.compute else "wait"


def _node(state: PlanState, statuses: dict[str, str], box: diagram.Box) -> Node:
    if not box.steps:
        return Node(box, "end", "", "end", "", "", [])
    job = state.jobs[box.steps[0]]
    if (count := len(box.steps)) > 1:
        among = Counter(statuses[name] for name in box.steps)
        status, span = (
            min(among, key=STATUSES.index),
            " … ".join(state.jobs[box.steps[n]].step.step_id for n in (0, -1)),
        )
        aside = f"{among[status]:,} of them" if len(among) > 1 else ""
        return Node(box, "many", status, f"{count:,} steps", span, aside, _shares(among, count) if aside else [])
    among = Counter(status_of(state, item) for item in state.led_by(job))
    if job.step.agent:
        aside = counted(job.launched, "call") if job.turn.moves else ""
    elif job.step.for_each is not None:
        aside = _progress(state, job, job.for_each.count) if job.for_each.items else "for each"
    elif job.is_group:
        aside = _progress(state, job, among.total())
    else:
        attempts = f"{job.attempts} {'readings' if job.step.poll else 'attempts'}" if job.attempts > 1 else ""
        aside = "fallback" if job.request.primary else attempts or ("conditional" if job.step.when else "")
        if caveats.of_step(state, job):
            aside = "write in doubt" if job.uncertain else "not undone" if job.ending == "success" else "write made"
        elif job.deduplicated:
            aside = "done before"
    total = among.total() if job.is_group else job.for_each.count
    shares = _shares(among, total) if total else []
    return Node(box, _shape(job), statuses[job.id], job.step.step_id, does(job), aside, shares)


def _progress(state: PlanState, leader: Job, total: int) -> str:
    """Only those that have done their work count."""
    ended = sum(bool(job.ending) for job in state.led_by(leader))
    return f"{ended - caveats.shortfall(state, leader).total():,}/{total:,} done"


def _shares(among: Counter[str], total: int) -> list[tuple[str, float, float]]:
    # One failure among thousands must still show.
    weights = {status: max(among[status], total / 30) for status in STATUSES if among[status]}
    whole, shares, start = sum(weights.values()) + total - among.total(), [], 0.0
    for status, weight in weights.items():
        shares.append((status, start, weight / whole))
        start += weight / whole
    return shares


def _remarks(view: PlanView, job: Job, acting: Job) -> Iterator[str]:
    state, step, taken = view.state, job.step, view.timeline.taken.get(job.id)
    if isinstance(job.kind, Inheritance):
        yield f"It is inherited from the step {job.kind.write.step} of plan {maker_of(state, job)}."
        yield f"The step {taken} has taken it." if taken else "No step has taken it."
    if state.is_leading(job):
        yield from _what_holds_up(state, job)
    elif is_on_hold(state, job):
        yield f"{'Its undo' if acting.undoes else 'It'} waits for the plan to be resumed."
    if acting.waiting_on and not state.is_leading(job):
        waits_for = f"its next {acting.waiting_on}" if acting.waiting_on.isalpha() else acting.waiting_on
        yield f"{'Its undo' if acting.undoes else 'It'} waits for {waits_for}."
    if job.uncertain and not job.ending:
        yield "Its write may or may not stand."
    if taken and not isinstance(job.kind, Inheritance):
        yield f"It has taken the inherited write {taken}."
    elif job.deduplicated:
        yield "Another step had made this call, so it was not made again."
    if job.request.primary:
        yield f"It fell back from {job.request.primary.tool or 'its steps'}."
    if job.request.amendment:
        yield "A person amended its arguments."
    if step.poll and state.accepted:
        every, within = (spell_duration(time.total_seconds()) for time in (step.poll.every, step.poll.within))
        yield f"It reads every {every}, for up to {within}, until {step.poll.until}."
    if not job.is_step:
        return
    if step.when and state.accepted:
        yield f"It runs when {step.when}."
    if job.for_each.items:
        yield f"It has {counted(job.for_each.count, 'item')}, to run {job.for_each.parallel} at a time."
    if step.agent and job.turn.moves:
        used = usage_of(job)
        yield f"Iterations: {used.iterations}. Calls: {used.tool_calls}. Tokens: {used.tokens:,}."
    yield from (f"Warning: {text}" for text in job.turn.warnings)


def _what_holds_up(state: PlanState, leader: Job) -> Iterator[str]:
    below = [(status_of(state, job), job) for job in _held_up_by(state, leader)]
    for wanted in ("escalated", "waiting"):
        if jobs := [job for status, job in below if status == wanted]:
            what = "needs a person" if wanted == "escalated" else f"waits for {jobs[0].waiting_on}"
            yield f"{jobs[0].id} {what}" + (f", and {len(jobs) - 1:,} more are {wanted}." if jobs[1:] else ".")
            return


def _marked(title: str, names: list[str]) -> str:
    return f"{title}, with a model's own words in {', '.join(names)}" if names else title


def _data(view: PlanView, job: Job) -> Iterator[tuple[str, Json]]:
    state, value, step = view.state, view.reader.value, job.step
    if not state.accepted:  # until then nobody knows which fields are sensitive
        return
    if sent := job.args or job.given:
        yield _marked("Input", model_words.in_args(state, job, value)), value(sent)
        yield from [("Input, as the tool reads it", value(job.value))] if job.value else []
    elif step.agent:
        yield "Input, as written", {name: part for name, part in step.agent.templates.items() if part}
    elif step.compute:
        yield "Expressions", step.compute
    elif step.tool:
        yield (
            "Input of each item, as written" if job.is_step and _shape(job) == "each" else "Input, as written",
            step.args,
        )
    if job.output:
        yield _marked("Output", model_words.in_output(state, job)), value(job.output)
    if job.verified:
        yield "Read back", value(job.verified)
    if undo_of(job.id) in state.jobs and (undo := state.jobs[undo_of(job.id)]).args:
        yield f"Input of its undo, {undo.label}", value(undo.args)
