"""The executor that runs a straight run of steps in the calling thread, with the same commits as a chain."""

from planward.machine.draft import Draft
from planward.store.journal import wake
from planward.worker.executor import Executor


def run_inline(executor: Executor, plan_id: str, job: str) -> None:
    """Dispatch a job, and go on with the first job that each commit readies. The others get wake-ups as usual."""
    run = executor.dispatch(plan_id, job)
    ready = next(iter(run.jobs)) if run else None
    while ready is not None:
        ready = _step(executor, plan_id, ready)


def _step(executor: Executor, plan_id: str, job: str) -> str | None:
    kept: tuple[Draft, str] | None = None

    def keep_the_first(draft: Draft, ready: str) -> str | None:
        nonlocal kept
        if not ready or (kept and kept[0] is draft):
            return wake(draft, ready)
        kept = draft, ready  # a draft that lost a conflict is replaced by the next
        return None

    executor.step(plan_id, job, keep_the_first)
    return kept[1] if kept else None
