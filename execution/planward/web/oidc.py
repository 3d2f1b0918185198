"""Asking an OpenID Connect provider who somebody is. It needs the `oidc` extra, so import it only if configured."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import anyio
import httpx2
from authlib.integrations.starlette_client import StarletteIntegration, StarletteOAuth2App

from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.oidc import Oidc
from planward.payloads import Redactor

TIMEOUT = 10.0  # seconds, for all that one page asks of the provider


class Provider:
    """It is async, so that a provider that hangs takes no thread from other requests."""

    def __init__(self, settings: Oidc) -> None:
        self._settings, self._secret = settings, settings.client_secret.get_secret_value().strip()
        self._tls = httpx2.create_ssl_context()  # slow to make

    async def authorization_url(self, redirect_uri: str, state: str, nonce: str, verifier: str) -> str:
        with self._asking() as client:
            offered = (await client.load_server_metadata()).get("scopes_supported") or ()
            scope = " ".join(["openid", *(name for name in ("profile", "email", "groups") if name in offered)])
            made = await client.create_authorization_url(
                redirect_uri, scope=scope, state=state, nonce=nonce, code_verifier=verifier
            )
            return str(made["url"])

    async def claims(self, redirect_uri: str, code: str, nonce: str, verifier: str) -> dict[str, Any]:
        """Those of the checked ID token, and of the UserInfo endpoint if the token lacks the name or the groups."""
        settings = self._settings
        with self._asking() as client:
            token = await client.fetch_access_token(redirect_uri, code=code, code_verifier=verifier)
            claims = await client.parse_id_token(token, nonce, {"aud": {"values": [settings.client_id]}})
            if not claims:
                raise ValueError("It gave no ID token.")
            is_whole = {settings.name_claim, settings.groups_claim} <= claims.keys()
            if is_whole or "userinfo_endpoint" not in client.server_metadata:
                return dict(claims)
            return {**await client.userinfo(token={**token, "userinfo": claims}), **claims}

    @contextmanager
    def _asking(self) -> Iterator[StarletteOAuth2App]:
        """A new client each time reads the provider's keys afresh, and finds it down before a browser is sent there."""
        issuer = self._settings.issuer
        try:
            with anyio.fail_after(TIMEOUT):
                yield StarletteOAuth2App(
                    StarletteIntegration("oidc"),
                    client_id=self._settings.client_id,
                    client_secret=self._secret,
                    server_metadata_url=f"{issuer.rstrip('/')}/.well-known/openid-configuration",
                    client_kwargs={"code_challenge_method": "S256", "verify": self._tls, "timeout": TIMEOUT},
                )
        except Exception as error:  # a malformed reply makes Authlib raise errors of any kind
            match error:
                case TimeoutError() | httpx2.TimeoutException():
                    what = "does not answer. Try again in a moment."
                case httpx2.TransportError():
                    what = f"cannot be reached: {self._said(error)}. Try again in a moment."
                case httpx2.HTTPStatusError(request=request, response=response):
                    what = f"answered {response.status_code} for {request.url.path}."
                case _:
                    what = f"did not confirm who you are: {self._said(error)}."
            raise PlanwardError("provider_error", f"The sign-in provider at {issuer} {what}") from None

    def _said(self, error: Exception) -> str:
        return quoted(Redactor([self._secret])(str(error) or type(error).__name__), 300)
