"""A plan's page and its steps', and the commands to a plan."""

from collections import Counter
from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Response

from planward.contracts.errors import PlanwardError, did_you_mean, quoted
from planward.machine import caveats
from planward.machine import events as e
from planward.machine.job import PLAN, Job, is_listed
from planward.machine.state import PlanState
from planward.service import Command, flower_path
from planward.web.attachments import attachment
from planward.web.console import commands, steps
from planward.web.console.context import SignedIn, ViewerContext
from planward.web.console.plan_view import PlanView, view_of
from planward.web.console.rendering import SIZE, paginate, plan_url
from planward.web.console.timeline import Axis
from planward.web.paths import Segment
from planward.web.permissions import require_not_held_by_another

router = APIRouter()

_LINES_IN_A_ROW, _LINES_ON_A_PAGE = 30, 2000
_ITEMS_UNDER_A_STEP, _ITEMS_IN_ALL = 8, 50
_ESCALATIONS_SHOWN = 10
_DONE: dict[Command, str] = {
    "hold": "You put the plan on hold.",
    "resume": "You resumed the plan.",
    "cancel": "You told the plan to stop.",
    "rollback": "You asked for a rollback.",
}


@router.get("/plans/{plan_id}")
def plan_page(ctx: SignedIn, plan_id: Segment, status: str = "", page: int = 0) -> Response:
    own = ctx.service.require_visible(ctx.viewer, plan_id)
    if gone := _if_gone(ctx, plan_id):
        return gone
    sharers, catalog = ctx.service.key_sharers(ctx.viewer, plan_id), ctx.service.unguarded.catalog()
    with view_of(ctx.service, plan_id) as view:
        state, flower = view.state, ctx.console.flower_url
        listing, inherited = _listing(view, _steps_of(state), status, page), steps.inherited(state)
        if listing["pagination"].number == 1 and not status and view.timeline.spans(PLAN, view.reader.now):
            listing |= _waterfall([steps.row_of_the_plan(view), *listing["rows"]])
        return ctx.render(
            "plan.html",
            **listing,
            state=state,
            mask=view.mask,
            seconds=(view.reader.at if state.ending else view.reader.now) - state.submitted_at,
            **steps.graph(state, PLAN, listing["pagination"].items),
            inherited=inherited,
            sharers=sharers,
            receipt=steps.receipt(state),
            caveat=caveats.of_plan(state),
            failures=steps.failures(state) if state.ending == "success" else 0,
            escalations=ctx.service.unguarded.escalations_by_id(list(state.escalations)[:_ESCALATIONS_SHOWN]),
            decisions=steps.decisions(view),
            hold=next((one for one in reversed(view.timeline.decisions) if isinstance(one.event, e.Held)), None),
            data=steps.data_of_the_plan(view, _LINES_ON_A_PAGE // 10),
            commands={name: commands.TITLES[name] for name in commands.offered(state, ctx.viewer, own, catalog)},
            flower=flower and flower.rstrip("/") + flower_path(plan_id),
        )


@router.get("/plans/{plan_id}/steps/{step_id}")
def step_page(ctx: SignedIn, plan_id: Segment, step_id: Segment, status: str = "", page: int = 0) -> Response:
    ctx.service.require_visible(ctx.viewer, plan_id)
    if gone := _if_gone(ctx, plan_id):
        return gone
    with view_of(ctx.service, plan_id) as view:
        state = view.state
        if not is_listed(step_id) or step_id not in state.jobs:
            raise PlanwardError("not_found", "The plan has no such step.")
        job = state.jobs[step_id]
        step = steps.row(view, job, _LINES_ON_A_PAGE)
        listing = _listing(view, state.led_by(job), status, page)
        if not job.for_each.count:  # a long fan-out would crowd its own page of items out of the axis
            listing |= _waterfall([step, *listing["rows"]])
        listing |= steps.graph(state, job.id, listing["pagination"].items) if job.group else {}
        listing |= {"above": [one.id for one in state.above(job)][::-1], "by_step": steps.counts_by_step(state, job)}
        context = {"state": state, "mask": view.mask, "job": job, "step": step, "history": steps.history(view, job)}
        return ctx.render("step.html", **listing, **context)


@router.get("/plans/{plan_id}/files/{digest}")
def download(ctx: SignedIn, plan_id: Segment, digest: Segment, name: str | None = None) -> Response:
    return attachment(*ctx.service.download(ctx.viewer, plan_id, digest, name))


@router.get("/plans/{plan_id}/{command}")
def preview(ctx: SignedIn, plan_id: Segment, command: str) -> Response:
    return _preview(ctx, plan_id, _command(command))


@router.post("/plans/{plan_id}/{command}")
def steer(ctx: SignedIn, plan_id: Segment, command: str) -> Response:
    """If the plan has changed since its preview, show a new preview instead. A hold always goes through."""
    chosen, catalog = _command(command), ctx.service.unguarded.catalog()

    def check(state: PlanState) -> None:
        if ctx.field("premise") != commands.premise(state, chosen, catalog):
            raise PlanwardError("invalid_action", "The plan or its tools have changed since the preview.")

    try:
        ctx.service.steer(
            ctx.viewer, plan_id, chosen, ctx.field("note").strip() or None, None if chosen == "hold" else check
        )
    except PlanwardError as error:
        if error.code != "invalid_action":
            raise
        return _preview(ctx, plan_id, chosen, error.message)
    return ctx.redirect(plan_url(plan_id), _DONE[chosen])


def _preview(ctx: ViewerContext, plan_id: str, command: Command, refusal: str | None = None) -> Response:
    ctx.service.require_control(ctx.viewer, plan_id)
    if gone := _if_gone(ctx, plan_id):
        return gone
    with view_of(ctx.service, plan_id) as view:
        state, catalog = view.state, ctx.service.unguarded.catalog()
        if not (obstacle := commands.obstacle(state, ctx.viewer, command, catalog)):
            require_not_held_by_another(state, ctx.viewer)
        return ctx.render(
            "command.html",
            409 if obstacle or refusal else 200,
            state=state,
            command=command,
            title=commands.TITLES[command],
            obstacle=obstacle,
            refusal=refusal,
            note=ctx.field("note"),
            premise=commands.premise(state, command, catalog),
            consequences=[] if obstacle else list(commands.consequences(state, command, catalog)),
            fates=ctx.service.unguarded.rollback_preview(plan_id) if command == "rollback" and not obstacle else [],
            may_roll_back=not commands.obstacle(state, ctx.viewer, "rollback", catalog),
        )


def _command(name: str) -> Command:
    for command in commands.TITLES:
        if command == name:
            return command
    raise PlanwardError("not_found", "There is no page at this address.")


def _if_gone(ctx: ViewerContext, plan_id: str) -> Response | None:
    gone = ctx.service.unguarded.stored.gone(plan_id)
    return ctx.render("plan_gone.html", 410, plan_id=plan_id, gone=gone) if gone else None


def _require_status(status: str, known: tuple[str, ...]) -> None:
    if status and status not in known:
        raise PlanwardError("invalid_input", f"There is no status {quoted(status)}.{did_you_mean(status, known)}")


def _listing(view: PlanView, jobs: list[Job], status: str, page: int) -> dict[str, Any]:
    """A page of the waterfall. With no page number, the one that has the most urgent step."""
    _require_status(status, steps.STATUSES)
    state = view.state
    statuses = {job.id: steps.status_of(state, job) for job in jobs}
    chosen = [job for job in jobs if status in ("", statuses[job.id])]
    pressing = (place for wanted in steps.PRESSING for place, job in enumerate(chosen) if statuses[job.id] == wanted)
    part, rows, room = paginate(chosen, page or next(pressing, 0) // SIZE + 1), [], _ITEMS_IN_ALL
    for job in part.items:
        rows.append(steps.row(view, job, _LINES_IN_A_ROW))
        if not job.is_step:  # an item's row has its steps' calls
            continue
        items = steps.notable_items(state, job, min(room, _ITEMS_UNDER_A_STEP))
        rows += [replace(steps.row(view, one, _LINES_IN_A_ROW), is_indented=True) for one in items]
        if len(items) < (len(job.group.graph.steps) if job.group else job.launched):
            rows[-1] = replace(rows[-1], then_all_of=job)
        room -= len(items)
    counts = Counter(statuses.values())
    return {
        "pagination": part,
        **_waterfall(rows),
        "counts": {name: counts[name] for name in steps.STATUSES if counts[name] or name == status},
        "status": status,
    }


def _waterfall(rows: list[steps.Row]) -> dict[str, Any]:
    return {"rows": rows, "axis": Axis(span for row in rows for span in row.spans)}


def _steps_of(state: PlanState) -> list[Job]:
    """Without those inside groups."""
    return [state.jobs[name] for name in state.graph.needs]
