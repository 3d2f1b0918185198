"""Reading what lands on the worker's queues. Anything may, and kombu's own decoder would raise on it or change it."""

import base64
import bz2
import json
import lzma
import zlib
from collections.abc import Callable, Mapping
from typing import Any, Literal, NotRequired, TypedDict

import msgspec
from pydantic import BaseModel, Field, ValidationError

from planward.contracts.errors import PlanwardError
from planward.contracts.limits import DEFAULT_LIMITS, Limits
from planward.contracts.values import Json, parse_json
from planward.envelopes import DISPATCH, STEP

SIGNATURE, TRACEPARENT = "planward_signature", "traceparent"

Parse = Callable[[bytes], Json]

_WRAPPING = 100_000
_LONGEST_WAKE_UP = 1_000_000
_HEADERS = ("task", "id", "eta", "expires", "compression", SIGNATURE, TRACEPARENT)
# kombu's own would unpack a small message into any amount of memory.
_UNPACKERS: dict[str, Callable[[], Any]] = {
    "application/x-gzip": zlib.decompressobj,
    "application/x-bz2": bz2.BZ2Decompressor,
    "application/x-lzma": lambda: lzma.LZMADecompressor(memlimit=2**27),
}


def longest_body(limits: Limits) -> int:
    """Room for the largest plan with its text escaped, and for what Celery puts around it."""
    return 3 * limits.plan_size + _WRAPPING


def longest_message(limits: Limits) -> int:
    return 2 * longest_body(limits)  # with room for base64


def parse_within(text: bytes, limits: Limits, parse: Parse = parse_json) -> Json:
    """Parsed JSON takes up to 40 times its size. Its punctuation tells beforehand if no plan in it can be in bounds."""
    if len(text) > longest_body(limits) or sum(map(text.count, b"[]{},:")) > limits.plan_size + _WRAPPING:
        raise _too_large(limits)
    return parse(text)


def _too_large(limits: Limits) -> PlanwardError:
    return PlanwardError("too_large", f"The message has more bytes than a plan may. {limits.stated('plan_size')}")


class _Delivery(BaseModel):
    exchange: str | None
    routing_key: str


class _Properties(BaseModel):
    delivery_tag: str
    delivery_info: _Delivery
    body_encoding: Literal["base64"] | None = None


class Message(BaseModel):
    """A task message in kombu's Redis envelope."""

    body: str
    content_type: str | None = Field(default=None, alias="content-type")
    headers: dict[str, Json] | None = None
    properties: _Properties

    @classmethod
    def read(cls, raw: bytes, limits: Limits = DEFAULT_LIMITS) -> "Message":
        if len(raw) > longest_message(limits):
            raise _too_large(limits)
        try:
            return cls.model_validate_json(raw)
        except ValidationError:
            raise ValueError("It is not a Celery message. Send plans with send_task or planward.Client") from None

    def header(self, name: str) -> Json:
        return (self.headers or {}).get(name)

    def payload(self, limits: Limits = DEFAULT_LIMITS) -> bytes:
        body = base64.b64decode(self.body) if self.properties.body_encoding else self.body.encode()
        try:
            if method := self.header("compression"):
                body = _UNPACKERS[method]().decompress(body, longest_body(limits) + 1)
        except (KeyError, TypeError, OSError, EOFError, zlib.error, lzma.LZMAError):
            raise ValueError("Its compressed body cannot be unpacked. Use gzip, bzip2, lzma or none") from None
        return body

    def plan(self, limits: Limits = DEFAULT_LIMITS, parse: Parse = parse_json) -> tuple[Json, str | None]:
        """The one argument of `planward.dispatch`, and the task's id, in either of Celery's protocols."""
        if self.content_type != "application/json":
            raise ValueError("Its body is not JSON. Send it with serializer='json'")
        match parse_within(self.payload(limits), limits, parse):
            case [list(args), dict(kwargs), _]:
                task = self.headers or {}
            case dict(task):
                args, kwargs = task.get("args") or [], task.get("kwargs") or {}
            case _:
                raise ValueError("Its body is not a Celery task's")
        if task.get("task") != DISPATCH:
            raise ValueError(f"It is not for the task {DISPATCH}")
        if task.get("eta") or task.get("expires"):
            raise ValueError("It has an ETA, a countdown or an expiry. Say that in the plan, with sleep or deadline")
        match args, kwargs:
            case ([plan], {**rest}) | ([], {"plan": plan, **rest}) if not rest:
                return plan, task["id"] if isinstance(task.get("id"), str) else None
        raise ValueError(f"{DISPATCH} takes one argument, the plan")


def enveloped(body: bytes, properties: Mapping[str, Any]) -> bytes:
    """An AMQP message as it would lie in Redis. Its digest may name its plan, so no redelivery changes it."""
    given = properties.get("application_headers") or {}
    sender_id = properties.get("message_id") or properties.get("correlation_id") or ""
    envelope = {
        "body": base64.b64encode(body).decode(),
        "content-type": _text(properties.get("content_type")),
        "headers": {name: _text(given[name]) for name in _HEADERS if given.get(name)},
        "properties": {
            "delivery_tag": _text(sender_id),
            "delivery_info": {"exchange": "", "routing_key": ""},
            "body_encoding": "base64",
        },
    }
    return json.dumps(envelope).encode()


def _text(value: object) -> str:
    return (value if isinstance(value, bytes) else str(value).encode(errors="replace")).decode(errors="replace")


class _Headers(TypedDict):
    task: str
    id: str
    planward_sent: int
    shadow: NotRequired[str | None]
    argsrepr: NotRequired[str]
    kwargsrepr: NotRequired[str]


class _DeliveryInfo(TypedDict):
    exchange: str | None
    routing_key: str


class _WakeUpProperties(TypedDict):
    delivery_tag: str
    delivery_info: _DeliveryInfo


class _Envelope(msgspec.Struct):
    body: str
    headers: _Headers
    properties: _WakeUpProperties


_Body = tuple[tuple[str, str], dict[str, None], dict[Literal["chain"], list[dict[str, Json]] | None]]
_read_envelope, _read_body = msgspec.json.Decoder(_Envelope).decode, msgspec.json.Decoder(_Body).decode


class WakeUpMessage(msgspec.Struct):
    """As much of a kombu message as Celery's `Request` reads, with the body decoded."""

    body: _Body
    headers: _Headers
    properties: _WakeUpProperties
    delivery_info: _DeliveryInfo


def read_wake_up(raw: bytes | str) -> WakeUpMessage | None:
    """None unless this is a message of Planward's own, which Celery can safely be given."""
    if len(raw) > _LONGEST_WAKE_UP:
        return None
    try:
        envelope = _read_envelope(raw)
        body = _read_body(envelope.body)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    if envelope.headers["task"] not in (DISPATCH, STEP):
        return None
    return WakeUpMessage(body, envelope.headers, envelope.properties, envelope.properties["delivery_info"])
