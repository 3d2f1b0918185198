"""`JournalStore` in memory, with a clock that a test moves. test_journal_store.py compares it with Redis."""

import json
from collections import defaultdict

from planward.contracts.values import encode
from planward.machine.events import FORMAT
from planward.machine.job import PLAN
from planward.machine.transaction import NEVER, NOW
from planward.store.interface import CLOCK_SLACK


class MemoryStore:
    """Data and shared values are kept parsed, for tests to look at. They go in and out as text."""

    def __init__(self):
        self.now, self.version, self.has_room, self.catalog = 1000.0, FORMAT, True, {}
        self.journals, self.data, self.records, self.tombstones = defaultdict(list), defaultdict(dict), {}, {}
        self.leases, self.timers, self.changes, self.escalations = {}, {}, defaultdict(list), {}
        self.before_commit = self.after_lost_reply = None  # each is run once, by the next commit

    def tail(self, plan_id, start):
        return self.journals[plan_id][start:], self.now

    def commit(self, reads, changes):
        before, after, self.before_commit, self.after_lost_reply = self.before_commit, self.after_lost_reply, None, None
        if before:
            before()
        if (holds := self._holds(reads)) and changes:
            self._write(reads, changes)
        if after:  # a connection sends a commit again until it has a reply
            after()
            return self.commit(reads, changes)
        return holds

    def _holds(self, reads):
        journal = self.journals[reads.plan_id]
        return (
            (len(journal), journal[-1] if journal else None) == (reads.length, reads.last_entry)
            and reads.plan_id not in self.tombstones
            and self.shared_values(reads.shared) == list(reads.shared.values())
            and 0 <= self.now - (reads.estimated_now or self.now) <= CLOCK_SLACK
        )

    def _write(self, reads, changes):
        plan_id, tx = reads.plan_id, changes.tx
        if not reads.length:
            self.timers[plan_id, PLAN] = NOW
        if changes.entry:
            self.journals[plan_id].append(changes.entry)
        for name, value in tx.values.items():
            self.data[plan_id].setdefault(name, json.loads(encode(value)))
        _merge(self.records, {name: json.loads(encode(value)) for name, value in tx.shared_writes.items()})
        _merge(self.leases, tx.leases)
        _merge(self.timers, {(plan_id, job): None if due == NEVER else due for job, due in tx.timers.items()})
        self.timers |= dict.fromkeys(tx.wake_ups, NOW)
        self.changes[plan_id] += tx.changes
        self.escalations |= {escalation.escalation_id: escalation for escalation in tx.escalations}

    def confirm(self, plan_id, entry):
        assert entry in self.journals[plan_id]

    def values(self, plan_id, names):
        return _texts(self.data[plan_id], names)

    def shared_values(self, names):
        return _texts(self.records, names)

    def tombstone(self, plan_id):
        return self.tombstones.get(plan_id)

    def lease_end_and_recovery(self, token):
        return self.leases.get(token, 0), None

    def estimate_time(self):
        return self.now

    def format(self):
        return self.version

    def refusal_of_plans(self):
        return None

    def has_room_for_calls(self):
        return self.has_room

    def tools(self):
        return self.catalog

    def principal_of(self, signer):
        return None


def _texts(table, names):
    return [encode(table[name]) if name in table else None for name in names]


def _merge(table, changes):
    for name, value in changes.items():
        if value is None:
            table.pop(name, None)
        else:
            table[name] = value
