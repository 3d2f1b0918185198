"""Running a task's body once, and saying what came of it. Only Planward decides whether it runs again."""

import asyncio
import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import wraps
from types import MethodType
from typing import Any

import celery
from billiard.einfo import ExceptionInfo
from celery import states
from celery.app import pop_current_task, push_current_task
from celery.app.trace import task_has_custom
from celery.exceptions import Ignore, Reject, Retry

import planward
from planward_adapters.celery.requests import Attempt, intercept

_CONTEXT = "_planward_context"
_NO_EFFECT = (
    planward.InvalidArgs,
    planward.NeedsAnswer,
    planward.NeedsApproval,
    planward.NotFound,
    planward.Rejected,
    planward.Unauthorized,
    planward.Unavailable,
)


class Unfinished(Exception):
    """The task stopped without a result, and may have done some of its work."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


def as_function(task: Any, retry_means_no_effect: bool) -> Callable[..., Any]:
    """A function with the signature of the task's body, and a parameter for the context."""
    intercept(task)

    @wraps(task.run)
    def function(*args: Any, **kwargs: Any) -> Any:
        attempt = Attempt(kwargs.pop(_CONTEXT))
        if clashes := _names_for_itself(task) & kwargs.keys():  # Python's TypeError would put a write in doubt
            raise planward.InvalidArgs(f'"{min(clashes)}" names the task itself, so it cannot be an argument.')
        with _as_current(task, attempt.request(task, args, kwargs)):
            try:
                result = _run(task, attempt, args, kwargs)
            except Retry as retry:
                raise _judge_retry(retry, attempt, retry_means_no_effect) from retry
            except (Ignore, Reject) as error:
                did = "called replace(), which was not sent" if attempt.replaced else f"raised {type(error).__name__}"
                raise Unfinished(f"The task {did}. {getattr(error, 'reason', None) or ''}".strip()) from error
            except _NO_EFFECT as error:
                if attempt.retries or attempt.replaced:
                    raise Unfinished(f"The task went on after retry() or replace(), and raised: {error}") from error
                raise
        return result

    signature = inspect.signature(task.run)
    context = inspect.Parameter(_CONTEXT, inspect.Parameter.KEYWORD_ONLY, annotation=planward.ToolContext)
    parameters = sorted([*signature.parameters.values(), context], key=lambda parameter: parameter.kind)
    function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    function.__doc__ = inspect.cleandoc(task.run.__doc__ or type(task).__doc__ or "")
    return function


def _names_for_itself(task: Any) -> set[str]:
    """The parameters by which its methods are given the task. Their bound signatures do not show them."""
    methods = [task.run]
    if task_has_custom(task, "__call__"):  # which is apt to call Celery's
        methods += [task.__call__, MethodType(celery.Task.__call__, task)]
    functions = (inspect.unwrap(method, stop=inspect.ismethod) for method in methods)
    unbound = [one.__func__ for one in functions if inspect.ismethod(one)]
    firsts = (next(iter(inspect.signature(one).parameters.values())) for one in unbound)
    return {first.name for first in firsts if first.kind is first.POSITIONAL_OR_KEYWORD}


@contextmanager
def _as_current(task: Any, request: dict[str, Any]) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(celery.current_app.set_current)
        task.app.set_current()  # a shared task that the body sends goes through this app
        push_current_task(task)
        stack.callback(pop_current_task)
        task.push_request(**request)
        stack.callback(task.pop_request)
        yield


def _run(task: Any, attempt: Attempt, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The body between its hooks, each called when Celery would call it."""
    call = (task.request.id, args, kwargs)
    try:
        task.before_start(*call)
        result = (task if task_has_custom(task, "__call__") else task.run)(*args, **kwargs)
        result = asyncio.run(result) if inspect.iscoroutine(result) else result  # here, where its request is
        if isinstance(result, Retry):
            raise result
        if attempt.replaced:
            raise Ignore
        if attempt.retries:
            raise Retry("It went on after retry(), and returned.")
    except (Ignore, Reject):
        raise
    except Retry as retry:
        _hook(task.on_retry, retry.exc, *call, ExceptionInfo())
        raise
    except Exception as error:
        info = ExceptionInfo()
        _hook(task.on_failure, error, *call, info)
        _hook(task.after_return, states.FAILURE, error, *call, info)
        raise
    _hook(task.on_success, result, *call)
    _hook(task.after_return, states.SUCCESS, result, *call, None)
    return result


def _hook(hook: Callable[..., Any], *arguments: Any) -> None:
    """A hook's failure is an unknown outcome: the body has run, and the hook may be what commits its work."""
    try:
        hook(*arguments)
    except Exception as error:
        raise Unfinished(f"The task's {hook.__name__} raised {type(error).__name__}: {error}") from error


def _judge_retry(retry: Retry, attempt: Attempt, means_no_effect: bool) -> Exception:
    wait = retry.when.timestamp() - time.time() if isinstance(retry.when, datetime) else retry.when
    cause = f"{type(retry.exc).__name__}: {retry.exc}" if retry.exc else retry.message or ""
    if attempt.has_new_arguments:  # they are apt to be the work that is left
        return Unfinished(f"The task asked for a retry with other arguments, which are not used. {cause}".strip(), wait)
    message = f"The task asked for a retry. {cause}".strip()
    # Anything else is the retry of a task that the body called, or came after the body had gone on from its own.
    if len(attempt.retries) == 1 and retry.sig is attempt.retries[0] and not attempt.replaced:
        if isinstance(retry.exc, _NO_EFFECT):  # the body's own word, which `autoretry_for` may have caught
            return retry.exc
        if means_no_effect:
            return planward.Unavailable(message, retry_after=wait)
    return Unfinished(message, wait)
