"""A task's request while Planward runs it, and the task's methods that would otherwise reach its broker or backend."""

import json
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from celery.exceptions import Ignore

import planward


@dataclass
class Attempt:
    """What the body has asked of Celery."""

    ctx: planward.ToolContext
    retries: list[Any] = field(default_factory=list)  # the signatures that `retry` would have sent
    has_new_arguments: bool = False
    replaced: bool = False

    def request(self, task: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        ctx = self.ctx
        return {
            "id": ctx.idempotency_key or f"{ctx.plan_id}-{ctx.step_id}",
            "task": task.name,
            "args": args,
            "kwargs": kwargs,
            "retries": ctx.attempt - 1,
            "root_id": ctx.plan_id,
            "hostname": socket.gethostname(),
            "called_directly": False,
            "delivery_info": {},
            "headers": {},
            "planward": ctx,
            "planward_attempt": self,
        }


def intercept(task: Any) -> None:
    """Change the task itself, since bodies and `autoretry_for` hold references to it. Other requests are unaffected."""

    def choose(ours: Callable[..., Any], original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        attempt = task.request.get("planward_attempt")
        return ours(attempt, original, *args, **kwargs) if attempt else original(*args, **kwargs)

    def push_request(attempt: Attempt, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        """`Task.__call__` pushes a blank request over ours."""
        original(*args, **(attempt.request(task, (), {}) | kwargs))

    if "push_request" not in vars(task):
        for name, ours in {"push_request": push_request, **_METHODS}.items():
            setattr(task, name, partial(choose, ours, getattr(task, name)))


def _retry_signature(
    attempt: Attempt,
    original: Callable[..., Any],
    /,
    request: Any = None,
    args: Any = None,
    kwargs: Any = None,
    *more: Any,
    **options: Any,
) -> Any:
    """Catches retries here, because all of them send this signature, even `super().retry()`."""

    def note(*_: Any, **__: Any) -> None:
        attempt.retries.append(signature)
        attempt.has_new_arguments |= args is not None or kwargs is not None

    signature = original(request, args, kwargs, *more, **options)
    signature.apply_async = note
    return signature


def _on_replace(attempt: Attempt, original: object, /, sig: Any) -> None:
    attempt.replaced = True
    raise Ignore


def _update_state(
    attempt: Attempt, original: object, /, task_id: Any = None, state: Any = None, meta: Any = None, **_: Any
) -> None:
    try:
        detail = "" if meta is None else json.dumps(meta, default=str, ensure_ascii=False)
    except (TypeError, ValueError):  # a report of progress must not fail the work
        detail = str(meta)
    attempt.ctx.note(f"{state or ''} {detail}".strip())


_METHODS: dict[str, Callable[..., Any]] = {
    "signature_from_request": _retry_signature,
    "on_replace": _on_replace,
    "update_state": _update_state,
}
