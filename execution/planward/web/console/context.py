"""A page's context: who is looking, the form that they sent, and how to respond.

    @router.post("/things/{name}")
    def change(ctx: SignedIn, name: str) -> Response:
        ctx.service.change(ctx.viewer, name, ctx.field("note"))
        return ctx.redirect("/things", "Changed.")

`SignedIn` turns away whoever is not signed in, and checks a POST's origin and its `{{ csrf }}` field.
A PlanwardError that a page raises is shown as an error page. Write links and redirects from the root, as above:
`prefix.py` moves them when the console is served under a path.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal
from urllib.parse import quote, unquote

from fastapi import Depends, Request, Response
from fastapi.responses import RedirectResponse
from markupsafe import Markup
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData

from planward.contracts.errors import PlanwardError
from planward.web.authentication import Authenticator
from planward.web.console import drafts, rendering
from planward.web.console.sessions import Session, read_cookie, write_cookie
from planward.web.origins import is_from_another_site
from planward.web.permissions import GuardedService, Viewer
from planward.web.prefix import prefix_of

REFRESH = "planward-refresh"  # a header on the requests that a page makes to keep itself fresh
_MOST_FIELDS = 20_000  # a form from a large schema has thousands
_LARGEST_KEPT = 500_000  # bytes of a form whose sender is not signed in


@dataclass(frozen=True)
class Console:
    service: GuardedService
    auth: Authenticator
    flower_url: str | None


@dataclass(frozen=True)
class PageContext:
    """A request from anyone, signed in or not."""

    request: Request
    session: Session
    form: FormData

    @property
    def console(self) -> Console:
        console: Console = self.request.app.state.console
        return console

    @property
    def service(self) -> GuardedService:
        return self.console.service

    def field(self, name: str) -> str:
        value = self.form.get(name)
        return value.replace("\r\n", "\n") if isinstance(value, str) else ""

    def fields(self, name: str) -> list[str]:
        """Each value once."""
        return list(dict.fromkeys(value for value in self.form.getlist(name) if isinstance(value, str)))

    def who(self) -> Viewer | None:
        signer = self.service.unguarded.session_signer(self.session.name)
        if viewer := self.console.auth.by_session(signer) if signer else None:
            self.request.state.caller = viewer.name  # for the request's log line
        return viewer

    def render(self, template: str, status: int = 200, /, **context: Any) -> Response:
        notice = None if REFRESH in self.request.headers else read_cookie(self.request, "notice")
        frame = {
            "csrf": Markup('<input type="hidden" name="csrf" value="{}">').format(self.session.csrf),
            "notice": notice and unquote(notice.removeprefix("!")),
            "notice_tone": "warn" if notice and notice.startswith("!") else "good",
            "kept_note": self.field("note"),
            "was_not_sent": self.request.method == "GET" and bool(self.field("unsent")),
            "path": self.request.scope["path"],
            "viewer": None,
            "live": False,
        }
        response = rendering.page(template, status, frame | context, prefix_of(self.request))
        if notice:
            write_cookie(self.request, response, "notice", None)
        return response

    def redirect(self, url: str, notice: str | None = None, tone: Literal["good", "warn"] = "good") -> Response:
        """The next page shows `notice`, once."""
        response = RedirectResponse(url, 303, rendering.HEADERS)
        if notice:
            mark = "!" if tone == "warn" else ""
            write_cookie(self.request, response, "notice", mark + quote(rendering.brief(notice, 300), safe=""))
        return response


@dataclass(frozen=True)
class ViewerContext(PageContext):
    viewer: Viewer

    def render(self, template: str, status: int = 200, /, **context: Any) -> Response:
        """The page for a GET refreshes itself, unless it is given `live=False`."""
        frame = {
            "viewer": self.viewer,
            "flower_url": self.console.flower_url,
            "open_escalations": sum(self.service.groups(self.viewer).values()),
            "no_worker": not self.service.unguarded.has_workers(),
            "switches": self.service.stopped_for(self.viewer),
            "live": self.request.method == "GET" and status == 200 and not self.form,
        }
        return super().render(template, status, **frame | context)


class FormNotTaken(Exception):
    """A form came after its session had ended. `viewer` is who has signed in since, if anybody."""

    def __init__(self, form: FormData, viewer: Viewer | None) -> None:
        self.form, self.viewer = form, viewer


async def _anyone(request: Request) -> PageContext:
    if request.method != "POST":
        return PageContext(request, Session.of(request), FormData())
    form = await request.form(max_files=0, max_fields=10, max_part_size=10_000)  # small, since anybody can send it
    ctx = PageContext(request, Session.of(request), form)
    ctx.session.check_csrf(request, ctx.field("csrf"))
    return ctx


def _viewer(request: Request) -> Viewer | None:
    return PageContext(request, Session.of(request), FormData()).who()


async def _signed_in(request: Request, viewer: Annotated[Viewer | None, Depends(_viewer)]) -> ViewerContext:
    session, service = Session.of(request), request.app.state.console.service
    is_a_form = request.method == "POST"
    is_worth_keeping = is_a_form and not is_from_another_site(request) and request.scope["path"] != "/sign-out"
    if not viewer:
        if is_worth_keeping and 0 < int(request.headers.get("content-length", 0)) <= _LARGEST_KEPT:
            raise FormNotTaken(await request.form(max_files=0, max_fields=_MOST_FIELDS), None)
        raise PlanwardError("unauthenticated", "Sign in first.")
    if not is_a_form:
        has_draft = "draft" in request.query_params
        form = await run_in_threadpool(drafts.opened, request, service.unguarded) if has_draft else FormData()
        return ViewerContext(request, session, form, viewer)
    form = await request.form(max_files=0, max_fields=_MOST_FIELDS, max_part_size=service.limits.plan_size)
    ctx = ViewerContext(request, session, form, viewer)
    try:
        session.check_csrf(request, ctx.field("csrf"))
    except PlanwardError:
        if is_worth_keeping:
            raise FormNotTaken(form, viewer) from None
        raise
    return ctx


Anyone = Annotated[PageContext, Depends(_anyone)]
SignedIn = Annotated[ViewerContext, Depends(_signed_in)]
