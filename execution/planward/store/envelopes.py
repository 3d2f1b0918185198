"""Messages in the form that kombu keeps in a Redis list, so that a commit can publish and a client needs no Celery."""

import base64
import re
import secrets
from collections.abc import Sequence

from pydantic import BaseModel

from planward.contracts.values import Json, encode
from planward.store import keys
from planward.store.connection import millis

DISPATCH = "planward.dispatch"
STEP = "planward.step"
SENT_AT = "planward_sent"  # the header that marks a wake-up, with the time at which it joined the queue


def report(message: BaseModel, queue: str) -> str:
    """A StateChange or an Escalation."""
    return _envelope(queue, _literal(message.model_dump(mode="json")), {})


def dispatch(plan_id: str, job: str, sent_at: float, queue: str = keys.STEPS_QUEUE) -> str:
    """A wake-up for the dispatcher."""
    return link({"task": DISPATCH, "args": [plan_id, job], "options": task_options(plan_id, job)}, [], sent_at, queue)


def link(signature: Json, tail: Sequence[Json], sent_at: float, queue: str = keys.STEPS_QUEUE) -> str:
    """A link of a Celery chain, as Celery would send it."""
    options = signature["options"]
    headers = {
        "lang": "py",
        "task": signature["task"],
        "id": options["task_id"],
        "shadow": options.get("shadow"),
        "argsrepr": options["argsrepr"],
        "kwargsrepr": "{}",
        "ignore_result": True,
        SENT_AT: millis(sent_at),
    }
    embedded = {"callbacks": None, "errbacks": None, "chain": list(tail) or None, "chord": None}
    return _envelope(queue, [signature["args"], {}, embedded], headers)


def task_options(plan_id: str, job: str, tool: str | None = None) -> dict[str, str]:
    """How a task appears in Flower. Its id holds the plan's, so that a revoke can be traced to the plan."""
    label = re.sub(r"[^\w.:@\[\] /-]", "_", " / ".join(filter(None, (plan_id, job, tool))))
    encoded = base64.urlsafe_b64encode(plan_id.encode()).decode().rstrip("=")
    return {"task_id": f"{secrets.token_hex(8)}.{encoded}", "argsrepr": label} | ({"shadow": label} if tool else {})


def sent_at(raw: bytes) -> float:
    """The time on a wake-up, or 0 if it has none."""
    found = re.search(rb'"%b": ?(\d+)' % SENT_AT.encode(), raw)
    return int(found[1]) / 1000 if found else 0


def _envelope(queue: str, body: Json, headers: dict[str, Json]) -> str:
    return encode(
        {
            "body": encode(body),
            "content-type": "application/json",
            "content-encoding": "utf-8",
            "headers": headers,
            "properties": {
                "delivery_tag": secrets.token_hex(12),
                "delivery_mode": 2,
                "delivery_info": {"exchange": "", "routing_key": queue},
            },
        }
    )


def _literal(value: Json) -> Json:
    """kombu's decoder converts, or fails on, an object with just these two keys. A third makes it plain data."""
    if isinstance(value, list):
        return [_literal(item) for item in value]
    if not isinstance(value, dict):
        return value
    marker = {"__literal__": True} if value.keys() == {"__type__", "__value__"} else {}
    return {key: _literal(item) for key, item in value.items()} | marker
