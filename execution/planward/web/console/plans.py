"""The list of plans, a plan's page and its steps', and the commands to a plan."""

from collections import Counter
from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Response

from planward.contracts.errors import PlanwardError, did_you_mean, quoted
from planward.machine import events as e
from planward.machine import projections
from planward.machine.state import PLAN, Job, PlanState, is_listed
from planward.service import Command, flower_path
from planward.web.console import commands, plan_list, steps
from planward.web.console.paging import SIZE, sheet
from planward.web.console.plan_view import Story, story_of
from planward.web.console.rendering import plan_url
from planward.web.console.visit import Visit, Visiting
from planward.web.console.waterfall import Axis
from planward.web.paths import Segment
from planward.web.permissions import require_unbarred

router = APIRouter()

_LINES_IN_A_ROW, _LINES_ON_A_PAGE = 30, 2000
_ITEMS_UNDER_A_STEP, _ITEMS_IN_ALL = 8, 50
_CASES = 10
_DONE: dict[Command, str] = {
    "hold": "The plan is on hold.",
    "resume": "The plan goes on.",
    "cancel": "The plan is told to stop.",
    "rollback": "The rollback has begun.",
}


@router.get("/plans")
def list_page(visit: Visiting, status: str = "", id: str = "", after: str = "") -> Response:
    _require_status(status, plan_list.STATUSES)
    page = plan_list.matching(visit, id.strip(), status or None, after or None)
    return visit.render(
        "plans.html",
        page=page,
        gists=plan_list.gists(visit, page.items),
        exact=id and not after and plan_list.status_by_id(visit, id),
        statuses=plan_list.STATUSES,
        status=status,
        id=id,
        after=after,
    )


@router.get("/plans/{plan_id}")
def plan_page(visit: Visiting, plan_id: Segment, status: str = "", page: int = 0) -> Response:
    own = visit.service.admit(visit.viewer, plan_id)
    if gone := _if_gone(visit, plan_id):
        return gone
    with story_of(visit.service, plan_id) as story:
        state, flower = story.state, visit.console.flower_url
        jobs = [job for job in state.jobs if job.is_step]
        statuses = {job.id: steps.status_of(state, job) for job in jobs}
        listing = _listing(story, jobs, status, page)
        shown = [job.id for job in listing["sheet"].items] or [jobs[0].id]
        focus = next((name for name in shown if statuses[name] in steps.PRESSING), shown[0])
        diagram, nodes = steps.graph(state, statuses, list(statuses).index(focus))
        return visit.render(
            "plan.html",
            **listing,
            state=state,
            mask=story.mask,
            seconds=(story.reader.at if state.ending else story.reader.now) - state.submitted_at,
            diagram=diagram,
            nodes=nodes,
            pages={name: position // SIZE + 1 for position, name in enumerate(statuses)},
            receipt=projections.receipt(state),
            cases=visit.service.unguarded.escalations_by_id(list(state.escalations)[:_CASES]),
            decisions=steps.decisions(story),
            hold=next((one for one in reversed(story.chronicle.decisions) if isinstance(one.event, e.Held)), None),
            data=steps.data_of_the_plan(story, _LINES_ON_A_PAGE // 10),
            commands={name: commands.TITLES[name] for name in commands.offered(state, visit.viewer, own)},
            flower=flower and flower.rstrip("/") + flower_path(plan_id),
        )


@router.get("/plans/{plan_id}/steps/{step_id}")
def step_page(visit: Visiting, plan_id: Segment, step_id: Segment, status: str = "", page: int = 0) -> Response:
    visit.service.admit(visit.viewer, plan_id)
    if gone := _if_gone(visit, plan_id):
        return gone
    with story_of(visit.service, plan_id) as story:
        state = story.state
        if not is_listed(step_id) or step_id not in state.jobs:
            raise PlanwardError("not_found", "The plan has no such step.")
        job = state.jobs[step_id]
        step = steps.row(story, job, _LINES_ON_A_PAGE)
        listing = _listing(story, state.items_of(job), status, page)
        if not job.count:  # a long fan-out would crowd its own page of items out of the axis
            listing |= {"rows": [step, *listing["rows"]]}
            listing |= {"axis": Axis(span for row in listing["rows"] for span in row.spans)}
        context = {"state": state, "mask": story.mask, "job": job, "step": step, "history": steps.history(story, job)}
        return visit.render("step.html", **listing, **context)


@router.get("/plans/{plan_id}/{command}")
def preview(visit: Visiting, plan_id: Segment, command: str) -> Response:
    return _preview(visit, plan_id, _command(command))


@router.post("/plans/{plan_id}/{command}")
def steer(visit: Visiting, plan_id: Segment, command: str) -> Response:
    """If the plan is no longer as its preview showed it, the person gets a new one. A hold never waits for that."""
    chosen = _command(command)

    def check(state: PlanState) -> None:
        if chosen != "hold" and visit.field("premise") != commands.premise(state):
            raise PlanwardError("invalid_action", "The plan has changed since its preview.")

    try:
        visit.service.steer(visit.viewer, plan_id, chosen, visit.field("note").strip() or None, check)
    except PlanwardError as error:
        if error.code != "invalid_action":
            raise
        return _preview(visit, plan_id, chosen, error.message)
    return visit.redirect(plan_url(plan_id), _DONE[chosen])


def _preview(visit: Visit, plan_id: str, command: Command, refusal: str | None = None) -> Response:
    visit.service.require_control(visit.viewer, plan_id)
    if gone := _if_gone(visit, plan_id):
        return gone
    with story_of(visit.service, plan_id) as story:
        state = story.state
        if not (obstacle := commands.obstacle(state, visit.viewer, command)):
            require_unbarred(state, visit.viewer)
        return visit.render(
            "command.html",
            409 if obstacle or refusal else 200,
            state=state,
            command=command,
            title=commands.TITLES[command],
            obstacle=obstacle,
            refusal=refusal,
            note=visit.field("note"),
            premise=commands.premise(state),
            consequences=[] if obstacle else list(commands.consequences(state, command)),
            fates=visit.service.unguarded.rollback_preview(plan_id) if command == "rollback" and not obstacle else [],
            may_roll_back=not commands.obstacle(state, visit.viewer, "rollback"),
        )


def _command(name: str) -> Command:
    for command in commands.TITLES:
        if command == name:
            return command
    raise PlanwardError("not_found", "There is no page at this address.")


def _if_gone(visit: Visit, plan_id: str) -> Response | None:
    gone = visit.service.unguarded.tombstone(plan_id)
    return visit.render("plan_gone.html", 410, plan_id=plan_id, gone=gone) if gone else None


def _require_status(status: str, known: tuple[str, ...]) -> None:
    if status and status not in known:
        raise PlanwardError("invalid_input", f"There is no status {quoted(status)}.{did_you_mean(status, known)}")


def _listing(story: Story, jobs: list[Job], status: str, page: int) -> dict[str, Any]:
    """A page of a waterfall. With no number it is the first on which something is amiss or going on."""
    _require_status(status, steps.STATUSES)
    state = story.state
    statuses = {job.id: steps.status_of(state, job) for job in jobs}
    chosen = [job for job in jobs if status in ("", statuses[job.id])]
    pressing = (place for wanted in steps.PRESSING for place, job in enumerate(chosen) if statuses[job.id] == wanted)
    part, rows, room = sheet(chosen, page or next(pressing, 0) // SIZE + 1), [], _ITEMS_IN_ALL
    for job in part.items:
        items = steps.telling_items(state, job, min(room, _ITEMS_UNDER_A_STEP))
        rows += [steps.row(story, one, _LINES_IN_A_ROW) for one in (job, *items)]
        if len(items) < job.launched:
            rows[-1] = replace(rows[-1], then_all_of=job)
        room -= len(items)
    if jobs and jobs[0].is_step and part.number == 1 and not status and story.chronicle.spans(PLAN, story.reader.now):
        rows.insert(0, steps.row_of_the_plan(story))
    counts = Counter(statuses.values())
    return {
        "sheet": part,
        "rows": rows,
        "axis": Axis(span for row in rows for span in row.spans),
        "counts": {name: counts[name] for name in steps.STATUSES if counts[name] or name == status},
        "status": status,
    }
