"""Tools that are HTTP requests, declared under `http:` in the configuration."""

import json
import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Annotated, Any
from urllib.parse import quote

import httpx2
from pydantic import Field, StrictInt, field_validator

import planward

MAX_REPLY_BYTES = 10_000_000
MAX_REDIRECTS = 5

_REQUEST = re.compile(r"(GET|HEAD|POST|PUT|PATCH|DELETE) +(/[^\s#]*)")
_PLACEHOLDER = re.compile(r"\{([\w-]+)\}")
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
_TRY_LATER = {408, 425, 429}
_REFUSALS: dict[int, type[Exception]] = {
    400: planward.InvalidArgs,
    401: planward.Unauthorized,
    403: planward.Unauthorized,
    404: planward.NotFound,
    410: planward.NotFound,
    422: planward.InvalidArgs,
}


class HttpError(Exception):
    """The request may or may not have taken effect."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Endpoint(planward.Options):
    request: str
    input: dict[str, Any] | None = None
    output: dict[str, Any] | None = None
    not_applied: list[Annotated[int, Field(ge=300, le=599)]] = []
    version: str | StrictInt = "1"
    description: str = ""

    @field_validator("request")
    @classmethod
    def _is_a_request(cls, request: str) -> str:
        if not _REQUEST.fullmatch(request):
            raise ValueError("Write a method and a path, like POST /payments or GET /payments/{id}.")
        if _PLACEHOLDER.search(request.partition("?")[2]):
            raise ValueError("Only the path takes a {name}. The other arguments of a GET become its query.")
        if re.search("[{}]", _PLACEHOLDER.sub("", request)) or not request.isprintable():
            raise ValueError("Write an argument of the path as {name}, with letters, digits, _ and -.")
        return request

    @field_validator("input")
    @classmethod
    def _describes_arguments(cls, schema: dict[str, Any]) -> dict[str, Any]:
        names = schema.get("required", [])
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise ValueError("Its `required` must be a list of names.")
        if not isinstance(schema.get("properties", {}), dict):
            raise ValueError("Its `properties` must be an object.")
        return schema


class Service(planward.Adapter):
    base_url: str
    headers: dict[str, str] = Field(default={}, repr=False)
    quote_key: bool = False
    endpoints: dict[str, Endpoint] = Field(alias="tools")

    @field_validator("base_url")
    @classmethod
    def _is_a_url(cls, url: str) -> str:
        url = url.strip()
        if "${env." in url:  # `planward check` runs without the environment
            return url
        if not re.fullmatch(r"https?://[^/\s?#]+(/[^\s?#]*)?", url):
            raise ValueError("It must start with http:// or https://, and have no query.")
        with suppress(httpx2.InvalidURL, ValueError):  # their messages may quote a password
            parsed = httpx2.URL(url)
            if parsed.host and 0 <= (parsed.port or 0) < 2**16:
                return url
        raise ValueError("Its host or its port is not valid.")

    @field_validator("headers")
    @classmethod
    def _can_be_sent(cls, headers: dict[str, str]) -> dict[str, str]:
        headers = {name: value.strip() for name, value in headers.items()}
        for name, value in headers.items():
            if not (re.fullmatch(r"[\w-]+", name, re.ASCII) and value.isascii() and value.isprintable()):
                raise ValueError(f"The header {name!r} has a character that HTTP does not allow.")
        return headers

    def tools(self, service: str) -> Iterator[planward.Tool]:
        pool = _Pool(self)
        for name, endpoint in self.endpoints.items():
            call = _Call(pool, endpoint, self.quote_key)
            yield planward.Tool(
                f"{service}.{name}",
                call,
                input=call.input_schema(),
                output=endpoint.output,
                version=str(endpoint.version),
                description=endpoint.description or endpoint.request,
                effect="read" if call.method in ("GET", "HEAD") else "write",
            )


class _Pool:
    """A service's connections. They are made on first use, which is after a prefork worker has forked."""

    def __init__(self, service: Service) -> None:
        self._service, self._lock = service, threading.Lock()
        self._client: httpx2.Client | None = None

    def client(self) -> httpx2.Client:
        with self._lock:
            self._client = self._client or httpx2.Client(
                base_url=self._service.base_url,
                headers={"Accept": "application/json", "User-Agent": "planward"} | self._service.headers,
                # One plan's reply must not change another's request.
                cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
                # A connection that the server closes just as a write goes out makes a doubt, so let idle ones go first.
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=100, keepalive_expiry=1.5),
            )
            return self._client


class _Call:
    def __init__(self, pool: _Pool, endpoint: Endpoint, quote_key: bool) -> None:
        self._pool, self._endpoint, self._quote_key = pool, endpoint, quote_key
        self.method, target = endpoint.request.split()
        self._path, _, self._fixed_query = target.partition("?")
        self._in_path = _PLACEHOLDER.findall(self._path)

    def input_schema(self) -> dict[str, Any]:
        """The declared schema, in which each argument of the path is required."""
        schema = {"type": "object", **(self._endpoint.input or {})}
        if self._in_path:
            implied = {name: {"type": ["string", "integer"]} for name in self._in_path}
            schema["properties"] = implied | dict(schema.get("properties") or {})
            schema["required"] = list(dict.fromkeys([*(schema.get("required") or ()), *self._in_path]))
        return schema

    def __call__(self, args: dict[str, Any], ctx: planward.ToolContext) -> Any:
        client = self._pool.client()
        try:
            request = self._request(client, args, ctx)
        except httpx2.InvalidURL as error:
            raise planward.InvalidArgs(str(error)) from None
        for _ in range(MAX_REDIRECTS):
            response, body = self._exchange(client, request, ctx)
            onward = response.next_request
            if onward is None or ctx.effect != "read" or _origin(onward) != _origin(request):
                break
            request = onward
        if response.is_success:
            return _decode(response, body)
        raise self._failure(response, body, ctx)

    def _request(self, client: httpx2.Client, args: dict[str, Any], ctx: planward.ToolContext) -> httpx2.Request:
        path = _PLACEHOLDER.sub(lambda found: _segment(found[1], args[found[1]]), self._path)
        rest = {name: value for name, value in args.items() if name not in self._in_path}
        in_query = self.method in ("GET", "HEAD", "DELETE")
        # An empty list leaves no trace in a query, and a DELETE with no filter may erase everything.
        if in_query and ctx.effect != "read" and (empty := [name for name, value in rest.items() if value == []]):
            raise planward.InvalidArgs(f"{empty[0]} is an empty list, which a query cannot express.")
        query = httpx2.QueryParams(_query(rest) if in_query else {}).merge(self._fixed_query)
        key = f'"{ctx.idempotency_key}"' if self._quote_key else ctx.idempotency_key
        return client.build_request(
            self.method,
            path,
            params=query or None,
            json=None if in_query else rest,
            headers={"Idempotency-Key": key} if ctx.effect == "keyed" else None,
            # Connecting gives up before the attempt does, since "never connected" is worth more than "timed out".
            timeout=httpx2.Timeout(max(ctx.remaining, 0.001), connect=max(min(ctx.remaining * 0.4, 10), 0.001)),
        )

    def _exchange(
        self, client: httpx2.Client, request: httpx2.Request, ctx: planward.ToolContext
    ) -> tuple[httpx2.Response, bytes]:
        what = self._endpoint.request
        try:
            response = client.send(request, stream=True)
            try:
                body = bytearray()
                for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > MAX_REPLY_BYTES:
                        raise HttpError(f"The reply to {what} is longer than {MAX_REPLY_BYTES:,} bytes.")
                    if not ctx.remaining:
                        raise TimeoutError(f"The reply to {what} did not end in time.")
                return response, bytes(body)
            finally:
                response.close()
        except _NEVER_SENT as error:
            raise planward.Unavailable(f"{what} could not connect: {error}") from None
        except httpx2.TimeoutException:
            raise TimeoutError(f"{what} got no reply in time.") from None
        except httpx2.HTTPError as error:
            raise HttpError(f"{what} got no whole reply: {error}") from None

    def _failure(self, response: httpx2.Response, body: bytes, ctx: planward.ToolContext) -> Exception:
        status = response.status_code
        message = f"{self._endpoint.request} answered {status} {body.decode(errors='replace').strip()}".strip()
        if status in _TRY_LATER or status in self._endpoint.not_applied:
            return planward.Unavailable(message, retry_after=_retry_after(response))
        # To a keyed call, 409 says that the first request with this key is still at work.
        if 400 <= status < 500 and not (status == 409 and ctx.effect == "keyed"):
            return _REFUSALS.get(status, planward.Rejected)(message)
        return HttpError(message, _retry_after(response))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _segment(name: str, value: Any) -> str:
    # Servers and proxies resolve dot segments even when they are escaped.
    if value is None or isinstance(value, dict | list) or value in ("", ".", ".."):
        raise planward.InvalidArgs(f"{name} cannot be part of a path: it must be a number or text other than . and ..")
    return quote(_text(value), safe="")


def _query(args: dict[str, Any]) -> dict[str, Any]:
    return {
        name: [_text(item) for item in value] if isinstance(value, list) else _text(value)
        for name, value in args.items()
        if value is not None
    }


def _origin(request: httpx2.Request) -> tuple[str, str, int | None]:
    return request.url.scheme, request.url.host, request.url.port


def _decode(response: httpx2.Response, body: bytes) -> Any:
    if not body:
        return None
    if "json" in response.headers.get("Content-Type", "json"):
        try:
            return json.loads(body)
        except (ValueError, RecursionError):
            pass  # it is given as text, which breaks any output contract that wants more
    try:
        return body.decode(response.encoding or "utf-8", errors="replace")
    except (LookupError, UnicodeError):  # an odd charset must not turn a success into a doubt
        return body.decode(errors="replace")


def _retry_after(response: httpx2.Response) -> float | None:
    header = response.headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header):
        return float(header)
    try:
        then = parsedate_to_datetime(header)
    except (ValueError, OverflowError):
        return None
    return max(0.0, (then.replace(tzinfo=then.tzinfo or UTC) - datetime.now(UTC)).total_seconds())
