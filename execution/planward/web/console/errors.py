"""What went wrong, as a page."""

from contextlib import suppress
from urllib.parse import quote

from fastapi import Request, Response
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.routing import Match

from planward.contracts.errors import PlanwardError
from planward.web.console import drafts
from planward.web.console.context import FormNotTaken, PageContext, ViewerContext
from planward.web.console.rendering import link, local
from planward.web.console.sessions import Session
from planward.web.statuses import STATUSES

_TITLES = {403: "Not allowed", 404: "Not found", 503: "The store is not available"}


def status_of(error: PlanwardError) -> int:
    return STATUSES.get(error.code, 422)


def as_page(request: Request, error: Exception) -> Response:
    ctx = PageContext(request, Session.of(request), FormData())
    match error:
        case PlanwardError(code="unauthenticated"):
            return _to_sign_in(ctx)
        case PlanwardError(code="store_unavailable" | "invalid_config") if not hasattr(request.state, "caller"):
            status, message = 503, "Try again in a moment, or run: planward doctor"  # hide the store's address
        case PlanwardError():
            status, message = status_of(error), error.message
        case HTTPException(status_code=404) if (path := request.scope["path"]).endswith("/"):
            return ctx.redirect(local(f"{path.rstrip('/')}?{request.url.query}".removesuffix("?")))
        case HTTPException():
            status = error.status_code
            message = "There is no page at this address." if status in (404, 405) else error.detail
        case _:
            status, message = 422, "The address or the form has a value that this page cannot use."
    context = {"title": _TITLES.get(status, "That did not work"), "message": message}
    if status != 503:
        with suppress(PlanwardError):  # the navigation needs the store, and the message does not
            if viewer := ctx.who():
                return ViewerContext(request, ctx.session, ctx.form, viewer).render("error.html", status, **context)
    return ctx.render("error.html", status, **context)


def keep_form(request: Request, error: Exception) -> Response:
    """Lead back to the form's page, with what was typed, by way of signing in if need be. Nothing is sent again."""
    assert isinstance(error, FormNotTaken)
    ctx, draft = PageContext(request, Session.of(request), error.form), None
    fields = [*error.form.multi_items(), ("unsent", "yes")]
    with suppress(PlanwardError):
        draft = drafts.keep(request, ctx.service.unguarded, fields, is_signed_in=bool(error.viewer))
    if not draft:
        typed = [text for name in ("note", "answer") if (text := ctx.field(name))]
        message = "\n\n".join(["Nothing was done, and your form could not be kept. Go back to copy from it.", *typed])
        return ctx.render("error.html", 403, title="Your session had ended", message=message)
    page = draft.url(_page_of_form(request))
    if error.viewer:
        signed_in = ViewerContext(request, ctx.session, ctx.form, error.viewer)
        return draft.bound_to(signed_in.render("form_out_of_date.html", 403, page=page))
    notice = "Your session had ended, so nothing was done. Sign in, and you get back what you typed."
    return draft.bound_to(ctx.redirect(link("/sign-in", next=page), notice, "warn"))


def _page_of_form(request: Request) -> str:
    """The page at the form's own address, or else the nearest above it."""
    path: str = request.scope["path"]
    routes = request.app.router.routes
    while path and all(
        one.matches({"type": "http", "method": "GET", "path": path, "headers": []})[0] != Match.FULL for one in routes
    ):
        path = path.rpartition("/")[0]
    return path or "/"


def _to_sign_in(ctx: PageContext) -> Response:
    scope = ctx.request.scope
    if scope["method"] != "GET":
        return ctx.redirect("/sign-in", "Your session had ended, so nothing was done.", "warn")
    wanted = quote(scope["raw_path"] + b"?" + scope["query_string"], safe="/%?&=+").removesuffix("?")
    return ctx.redirect(link("/sign-in", next=wanted != "/" and wanted))
