"""A Celery app with the habits of real ones. Its broker and its backend are in memory."""

import socket
from datetime import UTC, datetime, timedelta

from celery import Celery, Task, current_task, shared_task
from celery.exceptions import Ignore, Reject

import planward

app = Celery("shop", broker="memory://", backend="cache+memory://", set_as_current=False)
seen = []


def task(name, **options):
    return app.task(name=name, shared=False, **options)


class Audited(Task):
    def __call__(self, *args, **kwargs):
        seen.append("call")
        return super().__call__(*args, **kwargs)

    def before_start(self, task_id, args, kwargs):
        seen.append("before_start")

    def on_retry(self, exc, task_id, args, kwargs, einfo):
        seen.append("on_retry")

    def on_failure(self, exc, task_id, args, kwargs, einfo):
        seen.append(f"on_failure {einfo.type.__name__}")

    def after_return(self, status, retval, task_id, args, kwargs, einfo):
        seen.append(status)

    def on_success(self, retval, task_id, args, kwargs):
        seen.append("on_success")
        if retval == "bad hook":
            raise planward.Rejected("No commit.")


@task("act", bind=True, base=Audited, autoretry_for=(ConnectionError, planward.NotFound), default_retry_delay=7)
def act(self, how: str):
    match how:
        case "retry":
            raise self.retry(exc=OSError("down"), countdown=5)
        case "eta":
            self.retry(eta=datetime.now(UTC) + timedelta(seconds=60))
        case "super":
            Task.retry(self)
        case "returned":
            return self.retry(throw=False)
        case "went on":
            self.retry(throw=False)
        case "new arguments":
            self.retry(kwargs={"how": "rest"})
        case "exhausted":
            self.retry(max_retries=1)
        case "inner":
            unbound()
        case "auto":
            raise ConnectionError("reset")
        case "own word":
            raise planward.NotFound("No such order.")
        case "ignore":
            raise Ignore
        case "reject":
            raise Reject("Busy.", requeue=True)
        case "replace":
            self.replace(add.s(1, 2))
        case "progress":
            self.update_state(state="PROGRESS", meta={"done": 1})
        case "delay":
            shared.delay(1)
        case "request":
            request = self.request
            return [request.id, request.retries, request.kwargs, request.planward.step_id, current_task.name]
        case "crash":
            raise KeyError("x")
    return how


@task("unbound")
def unbound():
    unbound.retry()


@task("math:add two", time_limit=90, soft_time_limit=80, rate_limit="30/m")
def add(x: int, y=1) -> int:
    """Add two numbers."""
    return x + y


@task("bound", bind=True, autoretry_for=(OSError,))
def bound(this, **options):
    return options


@task("audited", base=Audited)
def audited(**options):
    return options


@task("opaque")
def opaque(link: socket.socket): ...


@shared_task(name="celery_shop.shared")
def shared(n, *rest, **options):
    return [n, rest, options]


class Report(Task):
    name = "report"
    autoretry_for = (OSError,)

    def run(self, day: "datetime"):
        return [self.name, day.year]


app.register_task(Report())
