"""Holding, cancelling, rolling back and signalling a plan."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from planward import previews
from planward.contracts import callbacks
from planward.contracts.commands import require_decider, require_json
from planward.contracts.controls import results_queue
from planward.contracts.errors import PlanwardError
from planward.contracts.messages import ENDED
from planward.contracts.values import Json
from planward.machine.plan import commands, inbox
from planward.machine.state import PlanState
from planward.machine.steps import wait
from planward.machine.transaction import Transaction
from planward.service.reading import Reading
from planward.store.redis import outbox

Command = Literal["hold", "resume", "cancel", "rollback"]
_RESTORES = 3  # a plan that is back from the archive may expire again before the decision


class Steering(Reading):
    def steer(
        self,
        plan_id: str,
        command: Command,
        *,
        by: str,
        note: str | None = None,
        check: Callable[[PlanState], None] | None = None,
    ) -> None:
        """`check` is given the plan's state, and refuses the command by raising."""
        require_decider(by, note)

        def decide(tx: Transaction) -> None:
            if check:
                check(tx.state)
            commands.BY_NAME[command](tx, by, note)

        if command != "resume" and self.known_status(plan_id) not in (None, *ENDED):
            stop = inbox.Stop(command=command, by=by, note=note)
            if check:
                with self._journal.reading(plan_id) as reader:
                    check(reader.state)
                    if command != "hold":
                        stop["holder"] = reader.state.held_by
            self._journal.decide_shared(partial(inbox.post, plan_id=plan_id, stop=stop))
            if self._journal.decide(plan_id, lambda tx: commands.has_obeyed(tx.state, stop)):
                return
        self._decide(plan_id, decide)  # it makes no call now, or this raises to say why nothing was done

    def _decide(self, plan_id: str, decision: Callable[[Transaction], None]) -> None:
        """An archived plan comes back for a decision that it does not refuse."""
        for _ in range(_RESTORES if self.stored.archive else 0):
            try:
                return self._journal.decide(plan_id, decision)
            except PlanwardError as error:
                if error.code != "not_found":
                    raise
            self.stored.restore(plan_id, decision)
        return self._journal.decide(plan_id, decision)

    def signal(self, plan_id: str, name: str, data: Any = None) -> None:
        """End the steps that `wait_for` this signal, now or when they begin. `data` is their output."""
        require_json(name=name, data=data)
        self._require_fit("A signal's data", data)
        self._decide(plan_id, lambda tx: wait.signal(tx, name, data))

    def callback(self, token: str) -> callbacks.Callback:
        """What the last part of a callback's URL stands for. A wrong one is `not_found`."""
        if (callback := callbacks.parse(token)) and self.known_status(callback.plan_id):
            with self._journal.reading(callback.plan_id) as reader:
                if reader.state.issuer and callback.is_from(reader.value(reader.state.issuer)):
                    return callback
        raise PlanwardError("not_found", "There is no such callback.")

    def call_back(self, token: str, data: Json) -> None:
        callback = self.callback(token)
        require_json(data=data)
        self._require_fit("A signal's data", data)
        plan_id: str | None = callback.plan_id
        while plan_id:
            plan_id = self._journal.decide(plan_id, partial(wait.call_back, name=callback.signal, data=data))

    def rollback_preview(self, plan_id: str) -> list[previews.Fate]:
        with self.reading(plan_id) as reader:
            return previews.fates(reader.transaction())

    def key_sharers(self, plan_id: str) -> dict[str, list[str]]:
        with self.reading(plan_id) as reader:
            return previews.key_sharers(reader.transaction())

    def replay(self, plan_id: str, queue: str | None) -> int:
        """Put a plan's StateChanges on its results queues, or on another, once more. Returns how many."""
        try:
            other = (results_queue(queue),) if queue else ()
        except ValueError as error:
            raise PlanwardError("invalid_input", str(error)) from None
        reader = self.reader(plan_id)
        changes = list(reader.changes())
        outbox.publish_again(self._connection, changes, other or reader.state.results)
        return len(changes)
