"""A tool's `concurrency`, across all workers: a FIFO semaphore with direct hand-off.

Its shared value has the calls that hold a slot, and the two ends of a wait queue, which is a linked list of shared
values, one for each waiter. A freed slot is kept for the first waiter, who is woken, so no later call can take it.
"""

from copy import deepcopy

from planward.contracts.values import Json, digest
from planward.machine.job import Job
from planward.machine.tool_spec import name_of
from planward.machine.transaction import Transaction

KEPT_FOR = 60  # seconds, after which a waiter that has not taken its slot loses it


class Semaphore:
    """`calls` are the tokens of calls in flight. `kept` has the jobs that a slot is kept for, and until when."""

    def __init__(self, tx: Transaction, tool: str) -> None:
        self._tx, self._name = tx, f"slots:{name_of(tool)}"
        self._limit = tx.state.specs[tool].concurrency
        stored = tx.shared(self._name) if self._limit else None
        self._value: dict[str, Json] = deepcopy(stored or {"calls": [], "kept": {}, "first": None, "last": None})

    def keep_for(self, job: Job, until: float = 0) -> bool:
        """Whether the job has a slot. If not, it is in the wait queue."""
        if not self._limit:
            return True
        tx, value, waiter = self._tx, self._value, self._waiter_of(job)
        value["limit"] = self._limit  # the newest known: a plan that releases a slot may have an older spec
        if waiter not in value["kept"]:
            if node := tx.shared(waiter):
                tx.share(waiter, node | {"job": job.id})
                # It woke by its own timer. Free the slots of timed-out calls whose workers have died since.
                value["calls"] = [token for token in value["calls"] if tx.world.lease_until(token) > tx.now]
            else:
                self._enqueue(waiter, job)
            self._hand_out(awake=waiter)
        if waiter in value["kept"]:
            value["kept"][waiter] = max(until, tx.now) + KEPT_FOR
        self._save()
        return waiter in value["kept"]

    def take(self, job: Job, token: str) -> None:
        if self._limit:
            del self._value["kept"][self._waiter_of(job)]
            self._value["calls"].append(token)
            self._save()

    def release(self, token: str) -> None:
        if token in self._value["calls"]:
            self._value["calls"].remove(token)
            self._hand_out()
            self._save()

    def pass_on(self, job: Job) -> None:
        """The job has no use for the slot that may be kept for it."""
        if self._value["kept"].pop(self._waiter_of(job), None):
            self._hand_out()
            self._save()

    def leave(self, job: Job) -> None:
        """The job has ended. Its node stays in the queue, and is skipped."""
        if node := self._tx.shared(waiter := self._waiter_of(job)):
            self._tx.share(waiter, node | {"job": None})
        self.pass_on(job)

    def _waiter_of(self, job: Job) -> str:
        return f"place:{digest([self._name, self._tx.state.nonce, job.id])}"

    def _enqueue(self, waiter: str, job: Job) -> None:
        tx, value = self._tx, self._value
        tx.share(waiter, {"plan_id": tx.state.plan_id, "job": job.id, "next": None})
        if value["last"]:
            tx.share(value["last"], tx.shared(value["last"]) | {"next": waiter})
        value["first"], value["last"] = value["first"] or waiter, waiter

    def _hand_out(self, awake: str | None = None) -> None:
        tx, value = self._tx, self._value
        value["kept"] = {waiter: until for waiter, until in value["kept"].items() if until > tx.now}
        while (waiter := value["first"]) and len(value["calls"]) + len(value["kept"]) < value["limit"]:
            node = tx.shared(waiter)
            tx.share(waiter, None)
            value["first"], value["last"] = node["next"], node["next"] and value["last"]
            if node["job"]:
                value["kept"][waiter] = tx.now + KEPT_FOR
                if waiter != awake:
                    tx.wake_ups.append((node["plan_id"], node["job"]))

    def _save(self) -> None:
        in_use = any(self._value[part] for part in ("calls", "kept", "first"))
        self._tx.share(self._name, deepcopy(self._value) if in_use else None)
