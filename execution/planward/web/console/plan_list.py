"""The list of plans, and searching it."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC
from typing import NamedTuple, get_args
from urllib.parse import urlencode

from fastapi import APIRouter, Response

from planward.contracts.errors import PlanwardError
from planward.contracts.record import PlanFilter, PlanSummary, Status, metadata_in
from planward.contracts.values import encode
from planward.machine import caveats
from planward.service import Page
from planward.store.archive.stored import submitted_of
from planward.web.console import steps
from planward.web.console.context import SignedIn, ViewerContext
from planward.web.console.plan_view import view_of
from planward.web.console.rendering import SIZE

router = APIRouter()

_LONGEST_READ = 300  # journal entries; a longer plan would hold the whole list up
_FIELDS = ("q", "status", "tenant", "correlation_id", "since", "until")


class Progress(NamedTuple):
    about: str
    principal: str | None
    ended: int
    steps: int
    caveat: str | None


@router.get("/plans")
def list_page(ctx: SignedIn, id: str = "", after: str = "") -> Response:
    """It takes the API's filters. `id` is an older name of `q`, and `metadata=KEY=VALUE` is what the form can send."""
    query = ctx.request.query_params
    form = {name: query.get(name, "").strip() for name in _FIELDS}
    form["q"] = form["q"] or id.strip()
    words = [word.strip() for word in query.getlist("metadata") if word.strip()]
    words += _as_words(metadata_in(query=query.multi_items()).items())
    page, problem, is_search = Page[PlanSummary]([], None), None, bool(form["q"] or words)
    try:
        given = {"text" if name == "q" else name: value or None for name, value in form.items()}
        wanted = PlanFilter.of(**given, metadata=metadata_in(words), zone=UTC)
        page = ctx.service.plans(ctx.viewer, wanted, SIZE, after or None, with_data=is_search)
    except PlanwardError as error:
        if error.code != "invalid_input":
            raise
        problem = error.message

    def url(**changed: str) -> str:
        kept = {name: value for name, value in (form | changed).items() if value}
        return f"/plans?{urlencode(kept | {'metadata': words}, doseq=True)}".removesuffix("?")

    return ctx.render(
        "plans.html",
        422 if problem else 200,
        page=page,
        is_cut_short=bool(page.next) and len(page.items) < SIZE,
        problem=problem,
        summaries=_summaries(ctx, page.items),
        exact=form["q"] and not after and _status_by_id(ctx, form["q"]),
        statuses=get_args(Status),
        form=form,
        metadata=words,
        after=after,
        url=url,
        live=not (problem or is_search or form["correlation_id"]),  # those read many plans
    )


def _as_words(pairs: Iterable[tuple[str, str]]) -> list[str]:
    """As `metadata_in` reads them back from the form, which trims them."""
    words = ((f"{key}={value}", key, value) for key, value in pairs)
    return [
        encode({key: value}) if "=" in key or word[0] == "{" or " ".join(word.split()) != word else word
        for word, key, value in words
    ]


def _status_by_id(ctx: ViewerContext, plan_id: str) -> str | None:
    """An exact look-up, which also finds a plan that is too old for this page, erased or expired."""
    try:
        ctx.service.require_visible(ctx.viewer, plan_id)
    except PlanwardError as error:
        if error.code != "not_found":
            raise
        return None
    service = ctx.service.unguarded
    if gone := service.stored.gone(plan_id):
        return "erased" if gone.erased_by else "expired"
    return copy.summary.status if (copy := service.stored.copy(plan_id)) else service.known_status(plan_id)


def _summaries(ctx: ViewerContext, plans: list[PlanSummary]) -> list[Progress | str]:
    """For each plan, or else why it has none."""
    lengths = ctx.service.unguarded.journal_lengths([plan.plan_id for plan in plans])
    return [_summary(ctx, plan, length) for plan, length in zip(plans, lengths, strict=True)]


def _summary(ctx: ViewerContext, plan: PlanSummary, length: int) -> Progress | str:
    stored = ctx.service.unguarded.stored
    if stored.is_superseded(plan.plan_id, submitted_of(plan)):
        return "An earlier plan with this id: the link opens the latest"
    if (copy := stored.copy(plan.plan_id)) and copy.erased_by:
        return "Erased"
    if (copy.length if copy else length) > _LONGEST_READ:
        return "A long plan: open it to see its steps"
    # One that has just been erased, or is of a newer format, is listed by its id alone.
    with suppress(PlanwardError), view_of(ctx.service, plan.plan_id) as view:
        state = view.state
        jobs = [state.jobs[name] for name in state.graph.needs]
        about = view.mask(state.plan.goal or ", ".join(dict.fromkeys(map(steps.does, jobs))))
        ended = sum(bool(job.ending) and not caveats.miss_of(state, job) for job in jobs)
        return Progress(about, state.principal, ended, len(jobs), caveats.of_plan(state))
    return ""
