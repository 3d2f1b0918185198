"""Messages in the form that kombu keeps in a Redis list, so that a commit can publish and a client needs no Celery."""

import base64
import json
import re
import secrets
from collections.abc import Callable, Sequence
from urllib.parse import quote

from pydantic import BaseModel

from planward.contracts.values import Json, encode
from planward.store import keys
from planward.store.connection import millis

DISPATCH = "planward.dispatch"
STEP = "planward.step"
SENT_AT = "planward_sent"  # the header that marks a wake-up, with the time at which it joined the queue

_TYPED, _MARK = {"__type__", "__value__"}, {"__literal__": True}


def report(message: BaseModel, queue: str) -> str:
    """A StateChange or an Escalation."""
    body = message.model_dump_json()
    return _envelope(queue, encode(_literal(json.loads(body))) if '"__type__"' in body else body, {})


def dispatch(plan_id: str, job: str, sent_at: float, queue: str = keys.STEPS_QUEUE) -> str:
    """A wake-up for the dispatcher."""
    return link({"task": DISPATCH, "args": [plan_id, job], "options": task_options(plan_id, job)}, [], sent_at, queue)


def step(plan_id: str, job: str, tool: str, sent_at: float, queue: str = keys.STEPS_QUEUE) -> str:
    """A wake-up for one job, with no chain behind it."""
    return link({"task": STEP, "args": [plan_id, job], "options": task_options(plan_id, job, tool)}, [], sent_at, queue)


def link(signature: Json, tail: Sequence[Json], sent_at: float, queue: str = keys.STEPS_QUEUE) -> str:
    """A link of a Celery chain, as Celery would send it."""
    options = signature["options"]
    headers = {
        "lang": "py",
        "task": signature["task"],
        "id": options["task_id"],
        "shadow": options.get("shadow"),
        "argsrepr": options["argsrepr"],
        "kwargsrepr": options.get("kwargsrepr", "{}"),
        "ignore_result": True,
        SENT_AT: millis(sent_at),
    }
    embedded = {"callbacks": None, "errbacks": None, "chain": list(tail) or None, "chord": None}
    return _envelope(queue, encode([signature["args"], {}, embedded]), headers)


def task_options(plan_id: str, job: str, tool: str | None = None) -> dict[str, str]:
    """How a task appears in Flower. Its id holds the plan's, so that a revoke can be traced to the plan."""
    label = _shown(" / ".join(filter(None, (plan_id, job, tool))))
    encoded = base64.urlsafe_b64encode(plan_id.encode()).decode().rstrip("=")
    options = {"task_id": f"{secrets.token_hex(8)}.{encoded}", "argsrepr": label}
    options["kwargsrepr"] = repr({"plan": _shown(plan_id).strip()})  # the one field that Flower can match whole
    return options | {"shadow": label} if tool else options


def flower_path(plan_id: str) -> str:
    """The page of Flower that lists a plan's steps. It takes no search as such, but puts `name` in its search box."""
    shown = _shown(plan_id)
    return "/tasks?name=" + quote(f'"{shown} / " kwargs:"plan={shown.strip()}"', safe="")


def _shown(text: str) -> str:
    return re.sub(r"[^\w.:@\[\] /-]", "_", text)


def plan_of_task(task_id: object) -> str | None:
    """None for a task of another app on the same broker."""
    found = re.fullmatch(r"[0-9a-f]{16}\.([\w-]+)", str(task_id))
    try:
        return base64.urlsafe_b64decode(f"{found[1]}==").decode() if found else None
    except ValueError:
        return None


def sent_at(raw: bytes) -> float:
    """The time on a wake-up, or 0 if it has none."""
    found = re.search(rb'"%b": ?(\d+)' % SENT_AT.encode(), raw)
    return int(found[1]) / 1000 if found else 0


def _envelope(queue: str, body: str, headers: dict[str, Json]) -> str:
    return encode(
        {
            "body": body,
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
    return _map_objects(value, lambda data: data | _MARK if data.keys() == _TYPED else data)


def unmarked(value: Json) -> Json:
    return _map_objects(value, lambda data: {k: data[k] for k in _TYPED} if data.keys() == {*_TYPED, *_MARK} else data)


def _map_objects(value: Json, change: Callable[[dict[str, Json]], Json]) -> Json:
    if isinstance(value, dict):
        return change({key: _map_objects(item, change) for key, item in value.items()})
    return [_map_objects(item, change) for item in value] if isinstance(value, list) else value
