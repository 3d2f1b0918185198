"""Signing in with a token, and out."""

from urllib.parse import urlsplit

from fastapi import APIRouter, Response

from planward.web import throttle
from planward.web.console.context import Anyone, PageContext, SignedIn
from planward.web.console.rendering import local
from planward.web.console.sessions import LIFETIME, Session, write_cookie

router = APIRouter()


@router.get("/sign-in")
def sign_in_page(ctx: Anyone, token: str = "", next: str = "/") -> Response:
    """Links end up in histories and logs, so only the generated token works in one. It expires with the server."""
    auth = ctx.console.auth
    if token and auth.generated_token and (viewer := auth.by_token(token)):  # too long to guess, so never limited
        return start_session(ctx, viewer.name, viewer.signer, next)
    if ctx.who():
        return ctx.redirect(local(next))
    if not token:
        return sign_in_form(ctx, next)
    if auth.generated_token:
        return sign_in_form(
            ctx, next, "That link is out of date. The server prints a new one each time that it starts."
        )
    return sign_in_form(ctx, next, "A principal cannot sign in by a link. Paste your token here.")


@router.post("/sign-in")
def sign_in(ctx: Anyone) -> Response:
    service, then = ctx.service.unguarded, ctx.field("next")
    try:
        throttle.require_allowance(service, "form", ctx.request)
        if viewer := ctx.console.auth.by_token(ctx.field("token").strip()):
            return start_session(ctx, viewer.name, viewer.signer, then)
        throttle.count_failure(service, "form", ctx.request)
    except throttle.TooManyAttempts as error:
        response = sign_in_form(ctx, then, error.message, 429)
        response.headers.update(error.headers)
        return response
    return sign_in_form(ctx, then, "That token is not known here. Check that you pasted all of it.")


@router.post("/sign-out")
def sign_out(ctx: SignedIn) -> Response:
    ctx.service.unguarded.end_session(ctx.session.name)
    response = ctx.redirect("/sign-in", "You are signed out.")
    write_cookie(ctx.request, response, "session", None)
    return response


def sign_in_form(ctx: PageContext, then: str, error: str | None = None, status: int = 403) -> Response:
    auth = ctx.console.auth
    response = ctx.render(
        "sign_in.html",
        status if error else 200,
        next=local(then),
        error=error,
        made=bool(auth.generated_token),
        takes_tokens=auth.takes_tokens,
        provider=auth.oidc and urlsplit(auth.oidc.issuer).netloc,
    )
    write_cookie(ctx.request, response, "session", ctx.session.secret)  # no session yet: it backs the CSRF token
    return response


def start_session(ctx: PageContext, name: str, kept: str, then: str) -> Response:
    """With a new cookie, to prevent session fixation. `Authenticator.by_session` reads what is `kept`."""
    service, session = ctx.service.unguarded, Session()
    service.end_session(ctx.session.name)
    service.begin_session(session.name, kept, LIFETIME)
    ctx.request.state.caller = name
    response = ctx.redirect(local(then))
    write_cookie(ctx.request, response, "session", session.secret)
    return response
