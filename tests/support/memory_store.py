"""`JournalStore` in memory, with a clock that a test moves. test_journal_store.py compares it with Redis."""

import json
from collections import defaultdict
from copy import deepcopy

from planward.contracts.values import encode
from planward.machine.events import FORMAT
from planward.machine.job import PLAN
from planward.machine.transaction import NEVER, NOW
from planward.store.interface import CLOCK_SLACK, Epoch, Mark, Tail

_STORED = ("journals", "data", "records", "tombstones", "leases", "timers", "changes", "escalations")
_STORED += ("texts", "value_bytes", "history", "witnesses", "snapshots")


class MemoryStore:
    """Shared values, and a copy of the plans' values in `data`, are kept parsed for tests to look at."""

    def __init__(self):
        self.clock, self.version, self.has_room, self.catalog = 1000.0, FORMAT, True, {}
        self.journals, self.data, self.records, self.tombstones = defaultdict(list), defaultdict(dict), {}, {}
        self.leases, self.timers, self.changes, self.escalations = {}, {}, defaultdict(list), {}
        self.texts, self.value_bytes, self.snapshots = defaultdict(dict), defaultdict(int), defaultdict(dict)
        self.before_commit = self.after_lost_reply = None  # each is run once, by the next commit
        self.history, self.witnesses, self.servers = {}, {}, 0
        self.restart()

    def backup(self):
        return deepcopy([getattr(self, name) for name in _STORED])

    def restart(self, backup=None):
        """On another server, with all that it had or with what a backup has."""
        for name, content in zip(_STORED, deepcopy(backup), strict=True) if backup else ():
            setattr(self, name, content)
        self.servers += 1
        self.epoch = f"epoch{self.servers}"
        self.history[self.epoch] = Epoch(0, self.clock, 0)

    def tail(self, plan_id, start, most=None):
        return Tail(self.journals[plan_id][start:][:most], self.clock, self.value_bytes[plan_id])

    def newest_records(self, plan_id, names, position):
        versions = (self.snapshots[plan_id].get(name, ()) for name in names)
        return [max((one for one in some if one.position <= position), default=None) for some in versions]

    def records_under(self, plan_id, prefix):
        return sorted(one for name, some in self.snapshots[plan_id].items() if name.startswith(prefix) for one in some)

    def add_records(self, plan_id, entry, records, follows, *, afresh):
        name, position, _ = records[-1]
        newest = max(self.snapshots[plan_id].get(name, ()), default=None)
        if self.journals[plan_id][position - 1 : position] != [entry] or newest != follows:
            return False
        if afresh:
            del self.snapshots[plan_id]
        for record in records:
            self.snapshots[plan_id].setdefault(record.name, []).append(record)
        return True

    def commit(self, reads, changes):
        before, after, self.before_commit, self.after_lost_reply = self.before_commit, self.after_lost_reply, None, None
        if before:
            before()
        if (holds := self._holds(reads)) and changes:
            self._write(reads, changes)
        if changes and changes.entry:
            reads.mark = self._count(holds)
        if after:  # a connection sends a commit again until it has a reply
            after()
            return self.commit(reads, changes)
        return holds

    def commit_shared(self, reads, tx, *, ends_epoch):
        if holds := self._holds(reads):
            self._write_shared(tx)
        reads.mark = self._count(holds)
        if holds and ends_epoch:
            self.restart()
        return holds

    def reserve(self, reads, shared, seconds):
        pass

    def _count(self, has_committed):
        if has_committed:
            before = self.history[self.epoch]
            self.history[self.epoch] = Epoch(before.commits + 1, before.began, self.clock)
        return Mark(self.epoch, self.history[self.epoch].commits)

    def _holds(self, reads):
        epoch, commits = reads.at_least or (self.epoch, 0)
        journal = self.journals[reads.plan_id]
        reads.shared_held = self.shared_values(reads.shared) == list(reads.shared.values())
        return (
            (len(journal), journal[-1] if journal else None) == (reads.length, reads.last_entry)
            and reads.plan_id not in self.tombstones
            and (epoch == self.epoch and commits <= self.history[epoch].commits)
            and reads.shared_held
            and 0 <= self.clock - (reads.estimated_now or self.clock) <= CLOCK_SLACK
        )

    def _write(self, reads, changes):
        plan_id, tx = reads.plan_id, changes.tx
        if not reads.length:
            self.timers[plan_id, PLAN] = NOW
        if changes.entry:
            self.journals[plan_id].append(changes.entry)
        for name, text in changes.values.items():
            if name not in self.texts[plan_id]:
                self.texts[plan_id][name] = text
                self.value_bytes[plan_id] += len(name) + len(text.encode()) if changes.format > 1 else 0
        for name, value in tx.values.items():
            self.data[plan_id].setdefault(name, json.loads(encode(value)))
        _merge(self.timers, {(plan_id, job): None if due == NEVER else due for job, due in tx.timers.items()})
        self.changes[plan_id] += tx.changes
        self._write_shared(tx)

    def _write_shared(self, tx):
        _merge(self.records, {name: json.loads(encode(value)) for name, value in tx.shared_writes.items()})
        _merge(self.leases, tx.leases)
        self.timers |= dict.fromkeys(tx.wake_ups, NOW)
        self.escalations |= {escalation.escalation_id: escalation for escalation in tx.escalations}

    def confirm(self, plan_id, entry):
        assert entry in self.journals[plan_id]

    def values(self, plan_id, names):
        return [self.texts[plan_id].get(name) for name in names]

    def shared_values(self, names):
        return _texts(self.records, names)

    def tombstone(self, plan_id):
        return self.tombstones.get(plan_id)

    def lease_end_and_recovery(self, token):
        return self.leases.get(token, 0), None

    def epochs(self):
        return self.epoch, dict(self.history)

    def attend(self, witness, until):
        self.witnesses[witness] = until
        return dict(self.witnesses)

    def erased_since(self, since):
        return [plan_id for plan_id, gone in self.tombstones.items() if gone.erased_by]

    def key_retention(self):
        return 30 * 86400

    def installation(self):
        return ""

    def now(self):
        return self.clock

    def estimate_time(self):
        return self.clock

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
