"""A tool's `concurrency`, across all workers.

Its shared value names the holders of its slots, and the ends of a line of waiting jobs, each of which is a shared value
that names the next. A slot that comes free is kept for the first in line, who is woken, and so never wakes to lose.
"""

from copy import deepcopy

from planward.contracts.values import Json, digest
from planward.machine.state import Job
from planward.machine.tool_spec import name_of
from planward.machine.transaction import Transaction

KEPT_FOR = 60  # after which a job that has not come for its slot loses it


class Semaphore:
    """`calls` are the tokens of calls in flight. `kept` has the jobs that a slot is kept for, and until when."""

    def __init__(self, tx: Transaction, tool: str) -> None:
        self._draft, self._name = tx, f"slots:{name_of(tool)}"
        self._limit = tx.state.specs[tool].concurrency
        stored = tx.shared(self._name) if self._limit else None
        self._value: dict[str, Json] = (
            deepcopy(stored) if stored else {"calls": [], "kept": {}, "first": None, "last": None}
        )

    def keep_for(self, job: Job, until: float = 0) -> bool:
        """Whether the job has a slot. If not, it is in line for one."""
        if not self._limit:
            return True
        tx, value, place = self._draft, self._value, self._place_of(job)
        value["limit"] = self._limit  # as a worker has it now. The plan of a call that ends may know an older one.
        if place not in value["kept"]:
            if waiter := tx.shared(place):
                tx.share(place, waiter | {"job": job.id})
                # It was not called, so look for calls that outlived a timeout and then their worker.
                value["calls"] = [token for token in value["calls"] if tx.world.lease_until(token) > tx.now]
            else:
                self._join_line(place, job)
            self._hand_out(awake=place)
        if place in value["kept"]:
            value["kept"][place] = max(until, tx.now) + KEPT_FOR
        self._save()
        return place in value["kept"]

    def take(self, job: Job, token: str) -> None:
        if self._limit:
            del self._value["kept"][self._place_of(job)]
            self._value["calls"].append(token)
            self._save()

    def release(self, token: str) -> None:
        if token in self._value["calls"]:
            self._value["calls"].remove(token)
            self._hand_out()
            self._save()

    def pass_on(self, job: Job) -> None:
        """The job has no use for the slot that may be kept for it."""
        if self._value["kept"].pop(self._place_of(job), None):
            self._hand_out()
            self._save()

    def leave(self, job: Job) -> None:
        """The job has ended, and its plan may be gone by the time that its turn comes."""
        if waiter := self._draft.shared(place := self._place_of(job)):
            self._draft.share(place, waiter | {"job": None})
        self.pass_on(job)

    def _place_of(self, job: Job) -> str:
        return f"place:{digest([self._name, self._draft.state.nonce, job.id])}"

    def _join_line(self, place: str, job: Job) -> None:
        tx, value = self._draft, self._value
        tx.share(place, {"plan_id": tx.state.plan_id, "job": job.id, "next": None})
        if value["last"]:
            tx.share(value["last"], tx.shared(value["last"]) | {"next": place})
        value["first"], value["last"] = value["first"] or place, place

    def _hand_out(self, awake: str | None = None) -> None:
        tx, value = self._draft, self._value
        value["kept"] = {place: until for place, until in value["kept"].items() if until > tx.now}
        while (place := value["first"]) and len(value["calls"]) + len(value["kept"]) < value["limit"]:
            waiter = tx.shared(place)
            tx.share(place, None)
            value["first"], value["last"] = waiter["next"], waiter["next"] and value["last"]
            if waiter["job"]:
                value["kept"][place] = tx.now + KEPT_FOR
                if place != awake:
                    tx.wake_ups.append((waiter["plan_id"], waiter["job"]))

    def _save(self) -> None:
        in_use = any(self._value[part] for part in ("calls", "kept", "first"))
        self._draft.share(self._name, deepcopy(self._value) if in_use else None)
