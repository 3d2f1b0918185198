"""The client, with what Planward's own command line and web server need besides. None of that is public."""

import json
from collections.abc import Collection, Iterator
from itertools import count

from planward.client import Client
from planward.contracts.controls import results_queue
from planward.contracts.errors import PlanwardError, did_you_mean, quoted
from planward.contracts.values import Json
from planward.machine import events as e
from planward.machine.masking import Mask
from planward.machine.plan import rollback
from planward.machine.state import PlanState
from planward.machine.tool_spec import matches, name_of
from planward.machine.transaction import Transaction
from planward.store.codec import read_entry
from planward.store.journal import Journal
from planward.store.reading import Lookups, Tombstone
from planward.store.redis import keys, workers
from planward.store.redis.connection import Connection


def sensitive_in(state: PlanState, until_accepted: Collection[str]) -> set[str]:
    """A plan's tools, and so its sensitive fields, are known only once a worker has accepted it."""
    own = (name for facts in state.specs.values() for name in facts.sensitive)
    return set(own if state.accepted else until_accepted)


class Desk(Client):
    @property
    def connection(self) -> Connection:
        return self._connection

    @property
    def journal(self) -> Journal:
        return self._journal

    @property
    def embedded(self) -> bool:
        return self._store.embedded

    def known_status(self, plan_id: str) -> str | None:
        status: str | None = self._connection.call("HGET", keys.STATUSES, plan_id)
        return status

    def last_status(self, plan_id: str) -> str:
        """Of a plan that is stored, or was."""
        if status := self.known_status(plan_id):
            return status
        gone = Tombstone.of(self._connection, plan_id)
        return gone.status if gone else self.status(plan_id).status

    def is_from(self, plan_id: str, principal: str | None) -> bool:
        """Whether the plan is, or was, that principal's. Its acceptance settles that, so no later entry is read."""
        sender = None
        for position in count():
            if not (text := self._connection.call("LINDEX", keys.journal(plan_id), position)):
                break
            for event in read_entry(text).events:
                if isinstance(event, e.Identified):
                    sender = event.principal
                elif isinstance(event, e.Accepted):
                    return sender == principal
        if position:
            return sender == principal
        gone = Tombstone.of(self._connection, plan_id)
        return gone is not None and gone.principal == principal

    def mask(self, plan_id: str, until_accepted: Collection[str] = ()) -> Mask:
        with self._journal.reading(plan_id) as reader:
            names = sensitive_in(reader.state, until_accepted)
        return Mask(names, self.data(plan_id))

    def data(self, plan_id: str) -> Iterator[Json]:
        """Every value that the plan has had, since an old error may quote arguments that were amended since."""
        cursor = None
        while cursor != 0:
            cursor, found = self._connection.call("HSCAN", keys.values(plan_id), cursor or 0, "COUNT", 500)
            yield from map(json.loads, found.values())

    def require_a_tool(self, pattern: str) -> None:
        """A stop switch with a typo in it would stop nothing, and say that it had."""
        known = workers.catalog(self._connection).tools
        if known and not any(matches(tool, pattern) for tool in known):
            hint = did_you_mean(pattern, map(name_of, known))
            raise PlanwardError("invalid_input", f"No worker has a tool that matches {quoted(pattern)}.{hint}")

    def rollback_preview(self, plan_id: str) -> list[rollback.Fate]:
        with self._journal.reading(plan_id) as reader:
            return rollback.preview(Transaction(reader.state, Lookups(self._connection, reader), reader.now))

    def replay(self, plan_id: str, queue: str | None) -> int:
        try:
            return self._journal.publish_again(plan_id, queue and results_queue(queue))
        except ValueError as error:
            raise PlanwardError("invalid_input", str(error)) from None
