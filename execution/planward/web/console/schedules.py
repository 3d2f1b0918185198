"""The pages of schedules: their last and next runs, and an operator's pause, resume and run."""

from datetime import datetime

from fastapi import APIRouter, Response

from planward.contracts.errors import PlanwardError
from planward.machine.projections import spell_time
from planward.machine.schedules import run_id
from planward.web.console.context import SignedIn

router = APIRouter()


@router.get("/schedules")
def schedules_page(ctx: SignedIn) -> Response:
    return ctx.render("schedules.html", schedules=ctx.service.schedules(ctx.viewer))


@router.get("/schedules/{name}")
def schedule_page(ctx: SignedIn, name: str) -> Response:
    return ctx.render("schedule.html", schedule=ctx.service.schedules(ctx.viewer, name)[0])


@router.get("/schedules/{name}/run")
def confirm_run(ctx: SignedIn, name: str) -> Response:
    """The form fixes the run's time, and so its id. Sending it twice starts one run."""
    ctx.viewer.require("operate")
    [schedule], now = ctx.service.schedules(ctx.viewer, name), ctx.service.unguarded.now()
    return ctx.render("schedule_run.html", schedule=schedule, at=spell_time(now), plan_id=run_id(name, now), live=False)


@router.post("/schedules/{name}/run")
def run(ctx: SignedIn, name: str) -> Response:
    try:
        at = datetime.strptime(ctx.field("at"), "%Y-%m-%dT%H:%M:%S%z")
    except ValueError:
        raise PlanwardError("invalid_input", "The form lacks the run's time. Open it again.") from None
    plan_id, is_new = ctx.service.run_schedule(ctx.viewer, name, at, ctx.field("note") or None)
    notice = f"A worker will start {plan_id}." if is_new else f"{plan_id} has been asked for, and runs only once."
    return ctx.redirect(f"/schedules/{name}", notice)


@router.post("/schedules/{name}/pause")
def pause(ctx: SignedIn, name: str) -> Response:
    ctx.service.switch_schedule(ctx.viewer, name, pause=True, note=ctx.field("note") or None)
    return ctx.redirect(f"/schedules/{name}", f"{name} is paused. A run that has started goes on.")


@router.post("/schedules/{name}/resume")
def resume(ctx: SignedIn, name: str) -> Response:
    ctx.service.switch_schedule(ctx.viewer, name, pause=False, note=ctx.field("note") or None)
    return ctx.redirect(f"/schedules/{name}", f"{name} goes on from its next time.")
