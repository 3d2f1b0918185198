"""A service's connections, and one exchange over them."""

import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Self

import httpx2
from pydantic import Field, model_validator

import planward
from planward_adapters.exchanges import NEVER_SENT
from planward_adapters.http.downloads import has_file
from planward_adapters.http.replies import HttpError, Reply
from planward_adapters.http.uploads import Upload
from planward_adapters.settings import is_unset

_LONGEST_WAIT = 1e6  # a socket takes no infinite timeout


class Tls(planward.Options):
    ca: planward.ConfigPath | None = None
    cert: planward.ConfigPath | None = None
    key: planward.ConfigPath | None = None
    key_password: str = Field(default="", repr=False)

    @model_validator(mode="after")
    def _can_be_loaded(self) -> Self:
        if (self.key or self.key_password) and not self.cert:
            raise ValueError("A `key` needs its `cert`.")
        if not any(map(is_unset, (self.ca, self.cert, self.key, self.key_password))):
            self.context()
        return self

    def context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca) if self.ca else httpx2.create_ssl_context()
        except OSError as error:
            raise ValueError(f"Its `ca` cannot be loaded from {self.ca}: {error.strerror}") from None
        try:
            if self.cert:  # given no password at all, OpenSSL would ask for one on the terminal
                context.load_cert_chain(self.cert, self.key, self.key_password)
        except OSError as error:
            message = f"Its `cert` and `key` cannot be loaded: {error.strerror}. Check the files and `key_password`."
            raise ValueError(message) from None
        return context


class Pool:
    """Connections are made on first use, which is after a prefork worker has forked."""

    def __init__(self, tls: Tls | None) -> None:
        self._tls, self._lock = tls, threading.Lock()
        self._client: httpx2.Client | None = None

    def exchange(
        self,
        what: str,
        request: httpx2.Request,
        deadline: float,
        max_bytes: int,
        download: Callable[[httpx2.Response, Iterator[bytes]], Reply] | None = None,
    ) -> Reply:
        """Send the request once. `deadline` is on `time.monotonic()`."""
        client = self._open()
        if (seconds := min(deadline - time.monotonic(), _LONGEST_WAIT)) <= 0:
            raise planward.Unavailable(f"{what} was not sent, because the attempt had no time left.")
        # Connecting gives up before the attempt does, since "never connected" is worth more than "timed out".
        request.extensions["timeout"] = httpx2.Timeout(seconds, connect=min(seconds * 0.4, 10)).as_dict()
        try:
            with request.stream.opened() if isinstance(request.stream, Upload) else nullcontext():
                # The empty Auth keeps a password in a redirect's URL from replacing the service's credentials.
                response = client.send(request, stream=True, auth=httpx2.Auth())
            with closing(response):
                chunks = _in_time(what, response, deadline)
                if download and has_file(response):
                    return download(response, chunks)
                content = bytearray()
                for chunk in chunks:
                    content += chunk
                    if len(content) > max_bytes:
                        raise HttpError(f"The reply to {what} is longer than {max_bytes:,} bytes.")
                return Reply(response, bytes(content))
        except NEVER_SENT as error:
            raise planward.Unavailable(f"{what} could not connect: {error}") from None
        except httpx2.TimeoutException:
            raise TimeoutError(f"{what} got no reply in time.") from None
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise HttpError(f"{what} got no whole reply: {error}") from None

    def _open(self) -> httpx2.Client:
        with self._lock:
            self._client = self._client or self._new_client()
            return self._client

    def _new_client(self) -> httpx2.Client:
        try:
            verify = self._tls.context() if self._tls else True
        except ValueError as error:
            raise planward.Unavailable(f"The service's `tls` has changed since the start. {error}") from None
        try:
            return httpx2.Client(
                verify=verify,
                # One plan's reply must not change another's request.
                cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
                # A connection that the server closes just as a write goes out makes a doubt, so let idle ones go first.
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=100, keepalive_expiry=1.5),
            )
        except (ValueError, ImportError, OSError, httpx2.InvalidURL) as error:  # its message may quote a password
            advice = "Check the worker's HTTP_PROXY, HTTPS_PROXY, ALL_PROXY, NO_PROXY and SSL_CERT_FILE."
            raise planward.Unavailable(f"No request can be made ({type(error).__name__}). {advice}") from None


def _in_time(what: str, response: httpx2.Response, deadline: float) -> Iterator[bytes]:
    for chunk in response.iter_bytes():
        if time.monotonic() >= deadline:
            raise TimeoutError(f"The reply to {what} did not end in time.")
        yield chunk
