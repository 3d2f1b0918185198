"""What the two SDKs have in common: their settings, and one request from start to end."""

import re
import time
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import cache, cached_property, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Annotated, Any, ClassVar, Protocol, Self
from urllib.parse import urlsplit

import httpx2
from pydantic import Field, JsonValue, SecretStr, StrictBool, StrictInt, field_validator, model_validator

import planward
from planward.extras import how_to_add
from planward.payloads import parse_reply
from planward_adapters.models.failures import Filtered, error_in, failure, without_key
from planward_adapters.settings import is_unset

MAX_REPLY_BYTES = 64_000_000  # a stream spends some hundreds on each token
_LATE = "The model's reply did not end in time."
_OWN_FIELDS = ("messages", "model", "n", "stream", "system", "tools")

TokenLimit = Annotated[StrictInt, Field(ge=1)]


class Draft(Protocol):
    """A reply that is being put together, from the provider's JSON."""

    def add(self, piece: dict[str, Any], *, whole: bool) -> str:
        """Take one chunk of a stream, or a whole reply, and give the text that it adds."""

    def reply(self) -> planward.ModelReply: ...


class SdkDriver(planward.ModelDriver):
    package: ClassVar[str]
    """The name of the SDK, and of the extra that installs it."""

    model: Annotated[str, Field(min_length=1)]
    api_key: SecretStr
    base_url: str
    stream: StrictBool = True
    options: dict[str, JsonValue] = {}

    @field_validator("api_key")
    @classmethod
    def _fits_a_header(cls, key: SecretStr) -> SecretStr:
        if not re.fullmatch(r"[!-~]+", text := key.get_secret_value().strip()):
            raise ValueError("Write the key as one word of ASCII. If the server needs none, any word will do.")
        return SecretStr(text)

    @field_validator("base_url")
    @classmethod
    def _is_http(cls, url: str) -> str:
        if is_unset(url):
            return url
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or not url.isprintable():
            raise ValueError("Write a URL that starts with http:// or https://.")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError("Write the URL with no password and no query. The key goes in api_key.")
        return url

    @field_validator("options")
    @classmethod
    def _leaves_the_turn_alone(cls, options: dict[str, JsonValue]) -> dict[str, JsonValue]:
        refuse_options(options, _OWN_FIELDS)
        return options

    @model_validator(mode="after")
    def _is_installed(self) -> Self:
        if find_spec(self.package) is None:
            raise ValueError(f"The {self.package} driver needs its SDK. {how_to_add(self.package)}")
        return self

    def ask(self, request: planward.ModelRequest) -> planward.ModelReply:
        draft = self._draft(request)
        try:
            with closing(self._pieces(request)) as pieces:
                for piece, whole in pieces:
                    with _well_formed():
                        text = draft.add(piece, whole=whole)
                    request.on_chunk(text)
        except Filtered:
            return planward.ModelReply(stop="blocked")
        with _well_formed():
            return draft.reply()

    def _connect(self, **settings: Any) -> Any:
        """The SDK's client."""
        raise NotImplementedError

    def _body(self, request: planward.ModelRequest) -> dict[str, Any]:
        """The request's fields other than `model` and `stream`."""
        raise NotImplementedError

    def _send(self, fields: dict[str, Any], timeout: httpx2.Timeout) -> AbstractContextManager[Any]:
        """The SDK's response, with its body unread."""
        raise NotImplementedError

    def _draft(self, request: planward.ModelRequest) -> Draft:
        raise NotImplementedError

    @cached_property
    def _client(self) -> Any:
        """Made on first use, so that a forked worker shares no connection with its parent."""
        client = self._connect(
            api_key=self.api_key.get_secret_value(),
            base_url=self.base_url,
            max_retries=0,
            http_client=import_module(self.package).DefaultHttpxClient(follow_redirects=False),
        )
        # The SDKs fill this from *_CUSTOM_HEADERS, which may hold another server's key, and have no switch for it.
        client._custom_headers = {}
        return client

    def _pieces(self, request: planward.ModelRequest) -> Generator[tuple[Any, bool]]:
        """Each chunk, or the whole reply, and which it is. As a generator, it never sees what `on_chunk` raises."""
        deadline = time.monotonic() + request.timeout
        sdk, key = import_module(self.package), self.api_key.get_secret_value()
        fields = {name: value for name, value in (self._body(request) | self.options).items() if value is not None}
        seconds = max(request.timeout, 0.001)
        try:
            with self._send(fields, httpx2.Timeout(seconds, connect=min(seconds, 10))) as response:
                content = _bounded(response.iter_bytes(), deadline)
                # Some servers ignore `stream`, so the reply says how it is to be read.
                kind = response.headers.get("content-type", "")
                if "event-stream" in kind or (self.stream and "json" not in kind):
                    events = httpx2.Response(200, content=content, request=response.http_request)
                    for chunk in _exact(sdk.Stream)(cast_to=object, response=events, client=self._client):
                        if reported := error_in(chunk):
                            raise failure(200, {}, reported, key)
                        yield chunk, False
                    return
                whole = parse_reply(b"".join(content))
                if reported := error_in(whole):
                    raise failure(200, response.headers, reported, key)
                yield whole, True
        except (sdk.APITimeoutError, httpx2.TimeoutException):
            raise planward.Unavailable(_LATE) from None
        except (sdk.APIConnectionError, httpx2.HTTPError) as error:
            reason = without_key(str(error.__cause__ or error), key)
            raise planward.Unavailable(f"The connection to the model's server failed: {reason}") from None
        except sdk.APIStatusError as error:
            raise failure(error.status_code, error.response.headers, error.body, key) from None
        except sdk.APIError as error:
            raise failure(200, {}, error.body, key) from None
        except (ValueError, RecursionError):
            raise planward.Unavailable("The model's server sent something other than JSON. Check base_url.") from None


def refuse_options(options: dict[str, JsonValue], own_fields: tuple[str, ...]) -> None:
    if clashes := [name for name in own_fields if name in options]:
        raise ValueError(f"The driver decides {', '.join(clashes)}. Take that out of options.")


@cache
def _exact(stream: Any) -> Any:
    """The SDK's stream class, rounding no number. Some servers send a call's arguments as an object, not as text."""

    class Exact(stream):  # type: ignore[misc]
        def _iter_events(self) -> Iterator[Any]:
            for event in super()._iter_events():
                event.json = partial(parse_reply, event.data)
                yield event

    return Exact


def _bounded(content: Iterator[bytes], deadline: float) -> Iterator[bytes]:
    """The SDKs time each read, so a server that keeps sending pings would hold a thread for ever."""
    size = 0
    for part in content:
        if time.monotonic() > deadline:
            raise planward.Unavailable(_LATE)
        if (size := size + len(part)) > MAX_REPLY_BYTES:
            raise planward.Unavailable(f"The model's reply is longer than {MAX_REPLY_BYTES:,} bytes.")
        yield part


@contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, TypeError):
        raise planward.Unavailable("The model's server sent JSON that is not a reply. Check base_url.") from None
