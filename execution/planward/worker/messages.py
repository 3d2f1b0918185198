"""Reading what lands on the worker's queues. Anything may, and kombu's own decoder would raise on it or change it."""

import base64
import zlib
from typing import Literal

from kombu.compression import decompress
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from planward.contracts.values import Json, parse_json
from planward.store.envelopes import DISPATCH, SENT_AT, STEP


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
    def read(cls, raw: bytes) -> "Message":
        try:
            return cls.model_validate_json(raw)
        except ValidationError:
            raise ValueError("It is not a Celery message. Send plans with send_task or planward.Client") from None

    def header(self, name: str) -> Json:
        return (self.headers or {}).get(name)

    def payload(self) -> bytes:
        body = base64.b64decode(self.body) if self.properties.body_encoding else self.body.encode()
        try:
            return decompress(body, method) if (method := self.header("compression")) else body
        except (KeyError, TypeError, OSError, EOFError, zlib.error):
            raise ValueError("Its compressed body cannot be unpacked") from None

    def plan(self) -> tuple[Json, str | None]:
        """The one argument of `planward.dispatch`, and the task's id, in either of Celery's protocols."""
        if self.content_type != "application/json":
            raise ValueError("Its body is not JSON. Send it with serializer='json'")
        match parse_json(self.payload()):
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


_WAKE_UP = TypeAdapter(tuple[tuple[str, str], dict[str, None], dict[str, list[dict[str, Json]] | None]])


def is_wake_up(raw: bytes) -> bool:
    """Whether this is a message of Planward's own, which Celery can safely be given."""
    try:
        message = Message.read(raw)
        if not (isinstance(message.header(SENT_AT), int) and isinstance(message.header("id"), str)):
            return False
        _WAKE_UP.validate_json(message.payload())
    except ValueError:
        return False
    return message.header("task") in (DISPATCH, STEP)
