"""Signing in with a token, and out."""

import re

from fastapi import APIRouter, Response

from planward.web.access import Viewer
from planward.web.console.sessions import LIFETIME, Session, write_cookie
from planward.web.console.visit import Call, Calling, Visiting

router = APIRouter()

_LOCAL = re.compile(r"/(?!/)[\w\-.~/%?&=+]*", re.ASCII)


@router.get("/sign-in")
def sign_in_page(call: Calling, token: str = "", next: str = "/") -> Response:
    """A link lands in histories and logs, so it takes only the made token, which ends with its server."""
    doorkeeper = call.console.doorkeeper
    if token and doorkeeper.made_token and (viewer := doorkeeper.by_token(token)):
        return _let_in(call, viewer, next)
    if call.who():
        return call.redirect(_local(next))
    if not token:
        return _form(call, next)
    if doorkeeper.made_token:
        return _form(call, next, "That link is out of date. The server prints a new one each time that it starts.")
    return _form(call, next, "A principal cannot sign in by a link. Paste your token here.")


@router.post("/sign-in")
def sign_in(call: Calling) -> Response:
    if viewer := call.console.doorkeeper.by_token(call.field("token").strip()):
        return _let_in(call, viewer, call.field("next"))
    return _form(call, call.field("next"), "That token is not known here. Check that you pasted all of it.")


@router.post("/sign-out")
def sign_out(visit: Visiting) -> Response:
    visit.service.unguarded.end_session(visit.session.name)
    response = visit.redirect("/sign-in", "You are signed out.")
    write_cookie(visit.request, response, "session", None)
    return response


def _form(call: Call, then: str, error: str | None = None) -> Response:
    made = bool(call.console.doorkeeper.made_token)
    response = call.render("sign_in.html", 403 if error else 200, next=_local(then), error=error, made=made)
    write_cookie(call.request, response, "session", call.session.secret)  # it names no session, and only ties the form
    return response


def _let_in(call: Call, viewer: Viewer, then: str) -> Response:
    """With a new cookie, since somebody else may have chosen the old one."""
    service, session = call.service.unguarded, Session()
    service.end_session(call.session.name)
    service.begin_session(session.name, viewer.signer, LIFETIME)
    call.request.state.caller = viewer.name
    response = call.redirect(_local(then))
    write_cookie(call.request, response, "session", session.secret)
    return response


def _local(url: str) -> str:
    return url if _LOCAL.fullmatch(url) else "/"
