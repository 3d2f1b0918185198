"""The Authorization header of a service's requests, and the secrets in it."""

import math
import re
import threading
import time
from base64 import b64encode
from typing import Annotated, Literal, Self
from urllib.parse import quote_plus

import httpx2
from pydantic import AfterValidator, Field, model_validator

import planward
from planward_adapters.http.addresses import Url, checked_url
from planward_adapters.http.connection import Pool
from planward_adapters.http.replies import HttpError
from planward_adapters.http.wire import JSON, ROUTING_HEADERS, header_values

_TOKEN = re.compile(r"[!-~]+")
_TOKEN_REPLY_BYTES = 1_000_000
_TOKENS_REMEMBERED = 16  # a call may still be out with an earlier one

# A value read from a file often ends in a newline.
Secret = Annotated[str, AfterValidator(lambda secret: secret.rstrip("\r\n")), Field(repr=False)]


class Basic(planward.Options):
    username: Annotated[Secret, Field(pattern="^[^:]*$")]
    password: Secret = ""


class OAuth2(planward.Options):
    token_url: Url = Field(repr=False)
    client_id: str
    client_secret: Secret
    scope: str | None = None
    params: dict[str, str] = Field(default={}, repr=False)
    credentials_in: Literal["header", "body"] = "header"


class Auth(planward.Options):
    basic: Basic | None = None
    bearer: Secret = ""
    oauth2: OAuth2 | None = None
    resolver: str = Field(default="", alias="from")

    @model_validator(mode="after")
    def _is_one_way(self) -> Self:
        if [bool(self.basic), bool(self.bearer), bool(self.oauth2), bool(self.resolver)].count(True) != 1:
            raise ValueError("Give exactly one of basic, bearer, oauth2 and from.")
        if self.bearer and not _TOKEN.fullmatch(self.bearer):
            raise ValueError("Its `bearer` is the token alone, with no space and only ASCII characters.")
        return self


class Authorizer:
    """For the credentials in the configuration. A resolver's come with each call."""

    def __init__(self, auth: Auth | None, pool: Pool) -> None:
        self._pool, self._lock = pool, threading.Lock()
        self._oauth2 = auth.oauth2 if auth else None
        self._header: str | None = None
        self._expires = math.inf
        self._secrets: list[str] = []
        self._tokens: tuple[str, ...] = ()
        if auth and auth.basic:
            pair = _pair(auth.basic.username, auth.basic.password)
            # With no password, the user's name is an API key.
            self._header, self._secrets = f"Basic {pair}", [pair, auth.basic.password or auth.basic.username]
        elif auth and auth.bearer:
            self._header, self._secrets = f"Bearer {auth.bearer}", [auth.bearer]
        elif self._oauth2:
            self._secrets = [_client_pair(self._oauth2), self._oauth2.client_secret]

    def header(self, deadline: float) -> str | None:
        """Any failure here comes before the request, and is raised as one with no effect."""
        if not self._oauth2:
            return self._header
        # Giving up early, since an attempt that times out is in doubt though it has sent nothing.
        seconds = max(0, min((deadline - time.monotonic()) * 0.4, 30))
        give_up = time.monotonic() + seconds
        if not self._lock.acquire(timeout=seconds):
            raise planward.Unavailable("Another call's request for a token has not ended.")
        try:
            if self._header is None or time.monotonic() >= self._expires:
                self._fetch(self._oauth2, give_up)
            return self._header
        finally:
            self._lock.release()

    def discard(self, refused: str | None) -> bool:
        """Forget a token, unless another call has replaced it already. False if there is no other to be had."""
        if self._oauth2 and self._header == refused:
            self._expires = -math.inf
        return bool(self._oauth2)

    def secrets(self) -> tuple[str, ...]:
        """All that a service could echo, tokens fetched earlier included."""
        return (*self._secrets, *self._tokens)

    def _fetch(self, client: OAuth2, give_up: float) -> None:
        form = client.params | {"grant_type": "client_credentials"} | ({"scope": client.scope} if client.scope else {})
        headers = {"Accept": JSON, "User-Agent": "planward"}
        if client.credentials_in == "body":
            form |= {"client_id": client.client_id, "client_secret": client.client_secret}
        else:
            headers["Authorization"] = f"Basic {_client_pair(client)}"
        request, asked = httpx2.Request("POST", client.token_url, data=form, headers=headers), time.monotonic()
        try:
            reply = self._pool.exchange("the request for a token", request, give_up, _TOKEN_REPLY_BYTES)
        except (planward.Unavailable, HttpError, TimeoutError) as error:
            raise planward.Unavailable(f"There is no token: {error}") from None
        grant = reply.body if isinstance(reply.body, dict) else {}
        token = grant.get("access_token")
        if not (reply.response.is_success and isinstance(token, str) and _TOKEN.fullmatch(token)):
            # Only its error code is shown, since the rest may hold a token.
            code = f" ({grant['error']})" if re.fullmatch(r"[a-z_]{1,40}", str(grant.get("error"))) else ""
            message = f"There is no token: token_url answered {reply.status}{code}."
            if reply.status in (400, 401, 403):
                raise planward.Unauthorized(message)
            raise planward.Unavailable(message, retry_after=reply.retry_after)
        life = str(grant.get("expires_in"))
        self._tokens = (token, *self._tokens)[:_TOKENS_REMEMBERED]
        self._header = f"Bearer {token}"
        self._expires = asked + float(life) * 0.9 if re.fullmatch(r"[0-9]+(\.[0-9]+)?", life) else math.inf


def headers_of(given: planward.Credentials) -> dict[str, str]:
    for name in given.headers:
        if name.lower() in (*ROUTING_HEADERS, "idempotency-key"):
            raise planward.Unauthorized(f"Credentials cannot set the header {name}. Nothing was sent.")
    headers = header_values(given.headers)
    if given.basic:
        return headers | {"Authorization": f"Basic {_pair(*given.basic)}"}
    return headers | ({"Authorization": f"Bearer {given.bearer}"} if given.bearer else {})


def base_url_of(given: planward.Credentials | None, default: str | None) -> str:
    if not (given and given.base_url):
        if default is None:
            raise planward.Unauthorized("Neither the credentials nor the service has a base_url. Nothing was sent.")
        return default
    try:
        if httpx2.URL(url := checked_url(given.base_url)).userinfo:
            raise ValueError("Give its username and password as `basic`.")
    except ValueError as error:
        raise planward.Unauthorized(f"The credentials' base_url cannot be used, so nothing was sent. {error}") from None
    return url


def _pair(name: str, password: str) -> str:
    return b64encode(f"{name}:{password}".encode()).decode()


def _client_pair(client: OAuth2) -> str:
    return _pair(quote_plus(client.client_id), quote_plus(client.client_secret))  # RFC 6749, 2.3.1
