"""Signing in by OpenID Connect: the authorization code flow, with PKCE, a state and a nonce.

All three are derived from the browser's cookie. So any server can finish what another began, and nothing is stored
for somebody who has not signed in.
"""

import hmac
import logging
import secrets
import time
from urllib.parse import quote, unquote

from anyio.to_thread import run_sync
from fastapi import APIRouter, Response
from starlette.exceptions import HTTPException

from planward.contracts.errors import PlanwardError, quoted
from planward.observe import logs
from planward.web.console.context import Anyone, PageContext
from planward.web.console.rendering import local
from planward.web.console.sessions import behind_tls, write_cookie
from planward.web.console.sign_in import sign_in_form, start_session
from planward.web.people import person_in
from planward.web.statuses import STATUSES

router = APIRouter()

_CALLBACK = "/sign-in/oidc/callback"
_TIME_AT_PROVIDER = 900  # seconds

_log = logging.getLogger(__name__)


@router.get("/sign-in/oidc")
async def to_provider(ctx: Anyone, next: str = "/") -> Response:
    """A GET, since the Content-Security-Policy lets no form lead to another host."""
    if not (provider := ctx.console.auth.provider):
        raise HTTPException(404)
    attempt = f"{int(time.time())}.{secrets.token_urlsafe(12)}.{quote(local(next), safe='')}"
    state = f"{ctx.session.derived(f'state {attempt}')}.{attempt}"
    try:
        response = ctx.redirect(await provider.authorization_url(_redirect_uri(ctx), state, *_secrets(ctx, attempt)))
    except PlanwardError as error:
        return _refused(ctx, next, error)
    write_cookie(ctx.request, response, "session", ctx.session.secret)
    return response


@router.get(_CALLBACK)
async def from_provider(ctx: Anyone, state: str = "", code: str = "", error: str = "") -> Response:
    auth = ctx.console.auth
    if not (auth.provider and auth.oidc):
        raise HTTPException(404)
    proof, _, attempt = state.partition(".")
    began, _, rest = attempt.partition(".")
    then = unquote(rest.partition(".")[2])
    is_ours = hmac.compare_digest(proof.encode(errors="replace"), ctx.session.derived(f"state {attempt}").encode())
    if not (is_ours and began.isdecimal() and time.time() - float(began) < _TIME_AT_PROVIDER):
        if await run_sync(ctx.who):  # in another tab, or before pressing Back
            return ctx.redirect(local(then))
        return sign_in_form(ctx, then, "That sign-in is out of date, or began in another browser. Try again.")
    try:
        if error or not code:
            raise PlanwardError("forbidden", f"The provider did not sign you in: {quoted(error or 'no code')}.")
        claims = await auth.provider.claims(_redirect_uri(ctx), code, *_secrets(ctx, attempt))
        person = await run_sync(person_in, claims, auth.oidc, ctx.service.unguarded)
    except PlanwardError as refusal:
        if refusal.code not in ("forbidden", "provider_error"):
            raise
        return _refused(ctx, then, refusal)
    if _log.isEnabledFor(logging.INFO):
        logs.output.write([logs.line(time.time(), "info", "signed_in", principal=person.name, known_as=person.label)])
    return await run_sync(start_session, ctx, person.name, person.model_dump_json(), then)


def _secrets(ctx: PageContext, attempt: str) -> tuple[str, str]:
    """The nonce, and PKCE's verifier."""
    return ctx.session.derived(f"nonce {attempt}"), ctx.session.derived(f"verifier {attempt}")


def _redirect_uri(ctx: PageContext) -> str:
    """A forged Host gains nothing, since the provider accepts only the URIs that are registered with it."""
    request, public_url = ctx.request, ctx.service.public_url
    if public_url and "${env." not in public_url:
        return public_url + _CALLBACK
    return f"{'https' if behind_tls(request) else 'http'}://{request.url.netloc}{_CALLBACK}"


def _refused(ctx: PageContext, then: str, error: PlanwardError) -> Response:
    _log.warning(error.message, extra={"action": "sign_in_refused"})
    return sign_in_form(ctx, then, error.message, STATUSES[error.code])
