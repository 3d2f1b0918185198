"""Signing in with a token, and out."""

from fastapi import APIRouter, Response

from planward.web.console.context import Anyone, PageContext, SignedIn
from planward.web.console.rendering import local
from planward.web.console.sessions import LIFETIME, Session, write_cookie
from planward.web.permissions import Viewer

router = APIRouter()


@router.get("/sign-in")
def sign_in_page(ctx: Anyone, token: str = "", next: str = "/") -> Response:
    """Links end up in histories and logs, so only the generated token works in one. It expires with the server."""
    auth = ctx.console.auth
    if token and auth.generated_token and (viewer := auth.by_token(token)):
        return _start_session(ctx, viewer, next)
    if ctx.who():
        return ctx.redirect(local(next))
    if not token:
        return _form(ctx, next)
    if auth.generated_token:
        return _form(ctx, next, "That link is out of date. The server prints a new one each time that it starts.")
    return _form(ctx, next, "A principal cannot sign in by a link. Paste your token here.")


@router.post("/sign-in")
def sign_in(ctx: Anyone) -> Response:
    if viewer := ctx.console.auth.by_token(ctx.field("token").strip()):
        return _start_session(ctx, viewer, ctx.field("next"))
    return _form(ctx, ctx.field("next"), "That token is not known here. Check that you pasted all of it.")


@router.post("/sign-out")
def sign_out(ctx: SignedIn) -> Response:
    ctx.service.unguarded.end_session(ctx.session.name)
    response = ctx.redirect("/sign-in", "You are signed out.")
    write_cookie(ctx.request, response, "session", None)
    return response


def _form(ctx: PageContext, then: str, error: str | None = None) -> Response:
    made = bool(ctx.console.auth.generated_token)
    response = ctx.render("sign_in.html", 403 if error else 200, next=local(then), error=error, made=made)
    write_cookie(ctx.request, response, "session", ctx.session.secret)  # no session yet: it backs the CSRF token
    return response


def _start_session(ctx: PageContext, viewer: Viewer, then: str) -> Response:
    """With a new cookie, to prevent session fixation."""
    service, session = ctx.service.unguarded, Session()
    service.end_session(ctx.session.name)
    service.begin_session(session.name, viewer.signer, LIFETIME)
    ctx.request.state.caller = viewer.name
    response = ctx.redirect(local(then))
    write_cookie(ctx.request, response, "session", session.secret)
    return response
