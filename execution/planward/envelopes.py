"""Messages in the form that kombu keeps in a Redis list, so that a commit can publish and a client needs no Celery."""

import base64
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from functools import lru_cache
from urllib.parse import quote
from uuid import UUID

import msgspec
from pydantic import BaseModel

from planward.contracts.errors import Location, PlanwardError, Problem, quoted
from planward.contracts.values import DEEPEST, Json, encode
from planward.ids import unique
from planward.machine.job import PLAN
from planward.machine.state import PlanState
from planward.machine.transaction import Transaction

WakeUp = Callable[[Transaction, str], str]  # gives the message for a job that a decision has made ready

PLANS_QUEUE, STEPS_QUEUE = "planward", "planward.steps"
RESULTS_QUEUE, ESCALATIONS_QUEUE = "planward.results", "planward.escalations"
CHAIN_LENGTH = 16  # a chain's message carries its whole tail
DISPATCH = "planward.dispatch"
STEP = "planward.step"
SENT_AT = "planward_sent"  # the header that marks a wake-up, with the time at which it joined the queue
# On the plans queue, it says that a plan was stored: to release 1's workers, or to whatever starts a worker on demand.
DOORBELL = b"The backlog has grown."

_write = msgspec.json.Encoder(enc_hook=str.__str__).encode  # it refuses a subclass of str, such as a queue's key
_UNSHOWN = re.compile(r"[^\w.:@\[\] /-]")
_TYPED, _MARK = {"__type__", "__value__"}, {"__literal__": True}
# For each type that kombu wraps, the text that JSON has for it.
_AS_TEXT: dict[str, Callable[[Json], str]] = {
    "decimal": lambda text: str(Decimal(str(text))),
    "datetime": lambda text: datetime.fromisoformat(text).isoformat(),
    "date": lambda text: date.fromisoformat(text).isoformat(),
    "time": lambda text: time.fromisoformat(text).isoformat(),
    "uuid": lambda fields: str(UUID(fields["hex"])),
    "bytes": lambda text: base64.b64encode(text.encode()).decode(),
    "base64": lambda text: base64.b64encode(base64.b64decode(text, validate=True)).decode(),
}


@dataclass(slots=True)
class Fetching:
    """A `WakeUp` that also has the task's last commit take its thread's next message, which saves a round trip.

    On a quiet queue that is the chain's next link, so the plan stays with the process that has its state.
    """

    wake_up: WakeUp
    queue: str
    taken: list[bytes]

    def __call__(self, tx: Transaction, job: str) -> str:
        return self.wake_up(tx, job)


def steps_queue(route: str | None) -> str:
    """The Celery queue of the workers that serve a named queue, or the default one."""
    return f"{STEPS_QUEUE}.{route}" if route else STEPS_QUEUE


def wake(tx: Transaction, job: str) -> str:
    """The dispatcher makes a chain of a run of steps. A job that leads to no other needs none."""
    state = tx.state
    if job == PLAN or len(_straight_run(state, job, 2)) > 1:
        return dispatch(state.plan_id, job, tx.now)
    return step(state.plan_id, job, task_name(state, job), tx.now)


def chain(tx: Transaction, job: str) -> str:
    """The dispatcher's way to wake a job: as the first of a chain of the steps that follow it in a straight line."""
    return wake(tx, job) if job == PLAN else first_link(tx.state, job, tx.now)


def first_link(state: PlanState, job: str, sent_at: float) -> str:
    tail = tail_of(state.plan_id, _straight_run(state, job, CHAIN_LENGTH)[1:])
    return step(state.plan_id, job, task_name(state, job), sent_at, tail)


def task_name(state: PlanState, job_id: str) -> str:
    """For Flower. Which tool undoes a write, if any does, is known only to the worker that runs the task."""
    job = state.jobs[job_id]
    return f"undo of {state.jobs[job.undoes].label}" if job.undoes else job.label


def _straight_run(state: PlanState, first: str, longest: int) -> list[str]:
    """`first` and the steps that follow it one after another, with no branch or join between.

    Items and a group's steps get no chain, since a trip to the dispatcher for each would cost as much as a step.
    """
    graph, run = state.graph, [first]
    while len(run) < longest:
        followers = graph.followers.get(run[-1], [])
        if len(followers) != 1 or len(graph.needs[followers[0]]) != 1:
            break
        run += followers
    return run


def for_consumer(message: BaseModel, queue: str) -> str:
    """A StateChange or an Escalation."""
    body = message.model_dump_json()
    return _envelope(queue, encode(_literal(json.loads(body))) if '"__type__"' in body else body, {})


def dispatch(plan_id: str, job: str, sent_at: float) -> str:
    """A wake-up for the dispatcher."""
    return _task(DISPATCH, plan_id, job, None, [], sent_at, STEPS_QUEUE)


def step(plan_id: str, job: str, tool: str, sent_at: float, tail: Sequence[Json] = (), queue: str = STEPS_QUEUE) -> str:
    """A wake-up for one job, and the first link of a Celery chain if it has a `tail`."""
    return _task(STEP, plan_id, job, tool, tail, sent_at, queue)


def tail_of(plan_id: str, jobs: Sequence[str]) -> list[Json]:
    """Celery's signatures for steps that are to follow. It keeps a chain last link first."""
    rest = {"task": STEP, "kwargs": {}, "options": {}, "immutable": True}
    return [{"args": [plan_id, job], **rest} for job in reversed(jobs)]


def _task(name: str, plan_id: str, job: str, tool: str | None, tail: Sequence[Json], sent_at: float, queue: str) -> str:
    """In Celery's protocol 2. The task's id holds the plan's, so that a revoke can be traced to the plan."""
    in_id, plan_shown, kwargs_shown = _spellings(plan_id)
    headers = {
        "lang": "py",
        "task": name,
        "id": f"{unique(8)}.{in_id}",
        "shadow": tool and _shown(tool),  # no id: Celery and Flower keep counts by this name for as long as they run
        "argsrepr": f"{plan_shown} / {_shown(job)}" if tool else plan_shown,
        "kwargsrepr": kwargs_shown,  # the one field that Flower can match whole
        "ignore_result": True,
        SENT_AT: round(sent_at * 1000),
    }
    return _envelope(queue, _write([[plan_id, job], {}, {"chain": tail or None}]).decode(), headers)


@lru_cache(1024)
def _spellings(plan_id: str) -> tuple[str, str, str]:
    """In a task's id, in its arguments and in its keyword arguments."""
    shown = _shown(plan_id)
    return base64.urlsafe_b64encode(plan_id.encode()).decode().rstrip("="), shown, repr({"plan": shown.strip()})


def flower_path(plan_id: str) -> str:
    """A plan's tasks. Flower takes no search, but puts `name:` and this in its search box. No task has that name."""
    return "/tasks?name=" + quote(f'*** OR kwargs:"plan={_shown(plan_id).strip()}"', safe="")


def _shown(text: str) -> str:
    return _UNSHOWN.sub("_", text)


def plan_of_task(task_id: object) -> str | None:
    """None for a task of another app on the same broker."""
    found = re.fullmatch(r"[0-9a-f]{16}\.([\w-]+)", str(task_id))
    try:
        return base64.urlsafe_b64decode(f"{found[1]}==").decode() if found else None
    except ValueError:
        return None


def body_of(raw: bytes) -> str | None:
    """The JSON of a StateChange or an Escalation, or None if something else has been put on its queue."""
    try:
        body = json.loads(raw)["body"]
        return body.encode().decode() if isinstance(body, str) else None  # a lone surrogate could not be sent
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def sent_at(raw: bytes) -> float:
    """The time on a wake-up, or 0 if it has none."""
    found = re.search(rb'"%b": ?(\d+)' % SENT_AT.encode(), raw)
    return int(found[1]) / 1000 if found else 0


def _envelope(queue: str, body: str, headers: dict[str, Json]) -> str:
    return _write(
        {
            "body": body,
            "content-type": "application/json",
            "content-encoding": "utf-8",
            "headers": headers,
            "properties": {
                "delivery_tag": unique(12),
                "delivery_mode": 2,
                "delivery_info": {"exchange": "", "routing_key": queue},
            },
        }
    ).decode()


def _literal(value: Json) -> Json:
    """kombu's decoder converts, or fails on, an object with just these two keys. A third makes it plain data."""
    return _map_objects(value, lambda data: data | _MARK if data.keys() == _TYPED else data)


def unmarked(value: Json) -> Json:
    def unmark(data: dict[str, Json]) -> Json:
        is_marked = data.keys() == {*_TYPED, *_MARK} and data["__literal__"] is True
        return {key: item for key, item in data.items() if key in _TYPED} if is_marked else data

    return _map_objects(value, unmark)


def untyped(value: Json, location: Location = ()) -> Json:
    """A sender's plan with text in place of each Decimal, date, UUID and the like, which kombu has wrapped."""
    match value:
        case dict() if location and value.keys() == _TYPED:
            try:
                return _AS_TEXT[value["__type__"]](value["__value__"])
            except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
                cause = f"Celery has wrapped this value as a {quoted(value['__type__'])}, which cannot be read."
                remedy = "Send it as plain JSON. If this object is the data, send the whole plan as JSON text."
                raise PlanwardError.listing("invalid_plan", [Problem(location, f"{cause} {remedy}")]) from None
        case dict() if len(location) < DEEPEST:  # a deeper plan is refused later
            return {key: untyped(item, (*location, key)) for key, item in value.items()}
        case list() if len(location) < DEEPEST:
            return [untyped(item, (*location, index)) for index, item in enumerate(value)]
    return value


def _map_objects(value: Json, change: Callable[[dict[str, Json]], Json]) -> Json:
    if isinstance(value, dict):
        return change({key: _map_objects(item, change) for key, item in value.items()})
    return [_map_objects(item, change) for item in value] if isinstance(value, list) else value
