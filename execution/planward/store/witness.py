"""Noticing that the store has gone backwards, and putting back what it forgot.

The store counts its commits. A restart, a failover or a flush begins a new *epoch* with a count of its own, so that
later commits cannot hide a loss. Each worker process is a *witness*: it remembers the highest counts that it has seen,
the writes that it has sent, and people's stops. It commits to a write only in an epoch that it has found to be open.

A new epoch is closed for a lease. Meanwhile each witness compares its counts, puts back what is missing, and reports.
Then any of them opens the epoch. If a report tells of a loss, that commit also gives the lost stops again, opens an
escalation and records the rewind for `machine/effects/rewinds.py`: as doubted, unless every witness of that time has
reported in full.
"""

import json
import logging
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypedDict, cast

from pydantic import TypeAdapter

from planward.contracts.errors import PlanwardError
from planward.contracts.messages import Error, Escalation
from planward.contracts.values import Json, digest
from planward.machine import events as e
from planward.machine.effects import outcomes, rewinds
from planward.machine.effects.rewinds import AMENDED, REWINDS, Rewind, SentWrite
from planward.machine.escalations import OFFERED
from planward.machine.limits.switches import SWITCHES, fenced, switches_in
from planward.machine.plan import commands, inbox
from planward.machine.plan.scheduler import CALLBACK_SECRET
from planward.machine.ports import Outcome, OutcomeKind
from planward.machine.projections import moment, spell_time
from planward.machine.transaction import SharedTransaction, Transaction
from planward.store.interface import CLOCK_SLACK, Epoch, JournalStore, Mark

if TYPE_CHECKING:
    from planward.store.journal import Journal

log = logging.getLogger(__name__)

REMEMBERED_BYTES = 32_000_000  # of writes. A small one takes about 1,000.
_REMEMBERED_STOPS = 10_000
_REMEMBERED_EPOCHS = 10  # fewer than the store keeps, or dropping one would look like a loss
_REWINDS_KEPT = 20
_PATIENCE = 3  # pauses that an epoch waits for a silent witness, which may be the only one to have seen a loss
_PLANS_NAMED = 1000  # in one report
_OVERHEAD = 400  # bytes that a remembered write takes beside its text

_WRITE = TypeAdapter(SentWrite)


class Report(TypedDict):
    since: float | None  # the last commit before those that the witness has found to be lost
    roster: dict[str, float]  # each witness that it knew of, and until when that one may have sent writes
    alive: list[str]  # those that were when it last found the store in order
    amended_at: float
    remembers_from: float
    writes: int
    stops: list[tuple[str, inbox.Stop]]  # with their plans
    plans: list[str]


class Witness:
    """`pause` is how long a new epoch stays closed. Threads may share one, but only one may `look`."""

    def __init__(self, store: JournalStore, name: str, lease: float, pause: float) -> None:
        self._store, self._name, self._lease, self._pause = store, name, lease, pause
        self._lock = threading.Lock()
        self._counts: dict[str, int] = {}
        self._open_epoch: str | None = None
        self._lost_since: float | None = None  # until an epoch has opened with that in its reports
        self._roster: dict[str, float] = {}
        self._alive: list[str] = []
        self._plans_put_back: set[str] = set()  # until the epoch has opened
        self._switches: Json = None
        self._callback_secret: str | None = None
        self._rewinds: list[Rewind] | None = None
        self._stops: OrderedDict[tuple[str, str, str | None], tuple[float, inbox.Stop]] = OrderedDict()
        self._running: dict[str, SentWrite] = {}
        self._returned: OrderedDict[str, tuple[float, str, bytes]] = OrderedDict()  # when, the plan, and the write
        self._unsettled: set[str] = set()  # the tokens of writes that were put back while they ran
        self._bytes, self._remembers_from, self._last_write, self._looked_at = 0, 0.0, 0.0, 0.0
        self._amended_at = 0.0

    # Remembering

    @property
    def mark(self) -> Mark | None:
        """Where the store must be for this process to commit to a write. None if it may not, for now."""
        return Mark(epoch, self._counts.get(epoch, 0)) if (epoch := self._open_epoch) else None

    def heard(self, mark: Mark, expected: Mark | None) -> None:
        """A commit has said where the store is."""
        with self._lock:
            self._counts[mark.epoch] = max(mark.commits, self._counts.get(mark.epoch, 0))
            if mark.epoch != self._open_epoch or (expected and mark.commits < expected.commits):
                self._open_epoch = None

    def sending(self, write: SentWrite) -> None:
        """Before its commit, so that no moment comes at which a write may be sent and is not remembered."""
        with self._lock:
            self._remember(write.intent.token, None)  # a decision that is run again has the same token
            self._running[write.intent.token], self._last_write = write, write.at + self._lease

    def addressing(self, tx: Transaction) -> None:
        """Note where a running write is about to go. Before the commit, as with `sending`."""
        for event in tx.events:
            if type(event) is e.BaseUrlChosen and (intent := tx.state.jobs[event.job].running):
                with self._lock:
                    if write := self._running.get(intent.token):
                        self._running[intent.token] = replace(write, address=event.address)

    def returned(self, token: str, outcome: Outcome) -> None:
        if outcome.lingers or not (write := self._running.get(token)):
            return
        text = _WRITE.dump_json(replace(write, outcome=outcome.kind, output=outcome.output))
        with self._lock:
            if outcome.kind != "unsent" or token in self._unsettled:
                self._remember(token, (write.at + outcome.latency_ms / 1000, write.plan_id, text))
            del self._running[token]
            while self._bytes > REMEMBERED_BYTES:
                oldest = next(iter(self._returned))
                self._remembers_from = max(self._remembers_from, self._returned[oldest][0])
                self._remember(oldest, None)

    def committed(self, tx: Transaction) -> None:
        """Note the stops in a decision, which may be a client's."""
        self._callback_secret = tx.shared_writes.get(CALLBACK_SECRET, self._callback_secret)
        for event in tx.events:
            if found := commands.stop_behind(tx.state, event):
                plan_id, stop = found
                stop["at"], stop["sender"] = tx.now, inbox.sender_of(tx.state)
                with self._lock:
                    self._stops[plan_id, stop["command"], stop.get("job")] = tx.now, stop
                    self._last_write = max(self._last_write, tx.now + CLOCK_SLACK)
                    if len(self._stops) > _REMEMBERED_STOPS:
                        self._stops.popitem(last=False)
            elif type(event) is e.Resumed:
                with self._lock:
                    self._stops.pop((tx.state.plan_id, "hold", None), None)

    def leave(self, store: JournalStore) -> None:
        """Say that this witness has nothing to put back of later commits. `store` must not wait out an outage."""
        with suppress(PlanwardError):
            store.attend(self._name, self._last_write)

    def _remember(self, token: str, entry: tuple[float, str, bytes] | None) -> None:
        if before := self._returned.get(token):
            self._bytes -= len(before[2]) + _OVERHEAD
        if entry:
            self._returned[token], self._bytes = entry, self._bytes + len(entry[2]) + _OVERHEAD
        elif before:
            del self._returned[token]

    # Comparing

    def look(self, journal: "Journal") -> bool:
        """Compare with the store, and take the next step in a new epoch. Returns whether there is a further one now."""
        with self._lock:
            counts = dict(self._counts)
        now = self._store.now()
        # These come first. If the counts hold after, they are not from a store that had gone backwards.
        shared = self._store.shared_values([SWITCHES, REWINDS, AMENDED, CALLBACK_SECRET])
        switches, known_rewinds, amended_at, secret = map(_parsed, shared)
        self._amended_at = max(self._amended_at, amended_at or 0)
        roster = self._store.attend(self._name, now + self._lease)
        epoch, epochs = self._store.epochs()
        self._compare(counts, epochs)
        self._forget_erased(journal, now)
        self._put_back_outcomes(journal)
        progress = _parsed(self._store.shared_values([_progress_of(epoch)])[0]) or {"reports": {}}
        is_open, report = progress.get("is_open") or len(epochs) == 1, progress["reports"].get(self._name)
        has_reported = report is not None and report["since"] == self._lost_since
        if is_open and (self._lost_since is None or has_reported):
            if self._lost_since is not None:
                self._finish_putting_back(journal, self._lost_since, now)
            self._open_epoch, self._lost_since, self._roster = epoch, None, roster
            self._alive = [name for name, until in roster.items() if until > now]
            self._switches, self._rewinds = switches, known_rewinds
            self._callback_secret = secret or self._callback_secret
            return False
        self._open_epoch = None
        if is_open:  # the others must stop too, and this witness has yet to be heard
            journal.decide_shared(lambda tx: None, in_epoch=epoch, ends_it=True)
        elif not has_reported:
            report = self._put_back(journal, roster)
            journal.decide_shared(partial(_add_report, epoch=epoch, witness=self._name, report=report), in_epoch=epoch)
        elif now >= epochs[epoch].began + self._pause * (_PATIENCE if _awaits_a_witness(progress["reports"]) else 1):
            journal.decide_shared(partial(self._open, epoch=epoch, began=epochs[epoch].began), in_epoch=epoch)
        else:
            return False
        return True

    def _compare(self, counts: dict[str, int], epochs: dict[str, Epoch]) -> None:
        kept_until = 0.0
        for name, count in counts.items():
            epoch = epochs.get(name, Epoch(0, 0, 0))
            kept_until = max(kept_until, epoch.last_commit)
            if epoch.commits < count:
                self._open_epoch = None
                self._lost_since = kept_until if self._lost_since is None else min(kept_until, self._lost_since)
                log.critical("The store has gone backwards. No write starts until the workers have compared records.")
                break
        with self._lock:
            since_then = {name: count for name, count in self._counts.items() if count > counts.get(name, 0)}
            self._counts = {name: epoch.commits for name, epoch in list(epochs.items())[-_REMEMBERED_EPOCHS:]}
            self._counts |= {name: max(count, self._counts.get(name, 0)) for name, count in since_then.items()}

    def _forget_erased(self, journal: "Journal", now: float) -> None:
        erased, self._looked_at = set(self._store.erased_since((self._looked_at or now) - self._lease)), now
        for plan_id in erased:
            journal.forget(plan_id)
        with self._lock:
            for token, (at, plan_id, text) in list(self._returned.items()) if erased else ():
                if plan_id in erased:
                    bare = replace(_WRITE.validate_json(text), data={}, output=None)
                    self._remember(token, (at, plan_id, _WRITE.dump_json(bare)))

    # Putting back

    def _put_back(self, journal: "Journal", roster: dict[str, float]) -> Report:
        since, writes, stops = self._lost_since, [], []
        if since is not None:
            journal.decide_shared(self._put_back_shared_values)
            with self._lock:
                stops = [
                    (plan_id, stop) for (plan_id, *_), (at, stop) in self._stops.items() if at > since - CLOCK_SLACK
                ]
                running = list(self._running.values())
                self._unsettled |= self._running.keys()
                texts = [text for at, _, text in self._returned.values() if at > since - self._lease]
            by_plan = defaultdict(list)
            for write in (*map(_WRITE.validate_json, texts), *running):
                by_plan[write.plan_id].append(write)
            writes = [write for sent in by_plan.values() for write in self._put_back_writes(journal, sent)]
            self._plans_put_back |= {write.plan_id for write in writes}
        plans = sorted({write.plan_id for write in writes} | {plan_id for plan_id, _ in stops})[:_PLANS_NAMED]
        known = {name: max(roster.get(name, 0), self._roster.get(name, 0)) for name in roster | self._roster}
        return Report(
            since=since,
            roster=known,
            alive=self._alive,
            amended_at=self._amended_at,
            remembers_from=self._remembers_from,
            writes=len(writes),
            stops=stops,
            plans=plans,
        )

    def _finish_putting_back(self, journal: "Journal", since: float, now: float) -> None:
        """The store has had it only from now on, so a further rewind may lose it again."""
        with self._lock:
            for token, (at, plan_id, text) in self._returned.items():
                self._returned[token] = now if at > since - self._lease else at, plan_id, text
            for name, (at, stop) in self._stops.items():
                self._stops[name] = now if at > since - CLOCK_SLACK else at, stop
        while self._plans_put_back:  # only now, since a rollback that another has put back may take the writes over
            _if_stored(journal, self._plans_put_back.pop(), _warn_if_ended)

    def _put_back_shared_values(self, tx: SharedTransaction) -> None:
        switches = switches_in(self._switches) | switches_in(stored := tx.shared(SWITCHES))
        if switches != switches_in(stored):
            tx.share(SWITCHES, fenced(switches) if isinstance(stored, list) else switches)
        if self._callback_secret:
            tx.share(CALLBACK_SECRET, self._callback_secret)
        known = {rewind["escalation_id"] for rewind in tx.shared(REWINDS) or ()}
        for rewind in self._rewinds or ():
            if rewind["escalation_id"] not in known:
                declare(tx, rewind, "The store has lost this escalation since it was opened.")

    def _put_back_writes(self, journal: "Journal", sent: list[SentWrite]) -> list[SentWrite]:
        """Those of one plan. Returns the ones that its journal lacks."""
        plan_id = sent[0].plan_id
        if gone := self._store.tombstone(plan_id):
            # It may have come back from the archive to be rolled back, and can again. That must find these undos.
            may_return = gone.last_entry and not gone.erased_by
            sent = [write for write in sent if may_return and write.nonce == gone.nonce and write.at > gone.ended_at]
            if not sent:
                return []
        entries = "".join(self._store.tail(plan_id, 0)[0])
        lost = [write for write in sent if write.may_stand and f'"{write.intent.token}"' not in entries]

        def put_back(tx: SharedTransaction) -> None:
            for write in lost:
                rewinds.put_back(tx, write)
                if write.outcome is None:  # so that whoever takes it over waits for it
                    tx.leases[write.intent.token] = tx.now + self._lease

        journal.decide_shared(put_back)
        _if_stored(journal, plan_id, partial(_report_again, writes=sent))
        return lost

    def _put_back_outcomes(self, journal: "Journal") -> None:
        with self._lock:
            settled = self._unsettled - self._running.keys()
            texts = [self._returned[token][2] for token in settled if token in self._returned]
        for write in map(_WRITE.validate_json, texts):
            journal.decide_shared(partial(rewinds.put_back, write=write, only_if_there=True))
            _if_stored(journal, write.plan_id, partial(_report_again, writes=[write]))
        self._unsettled -= settled

    def _open(self, tx: SharedTransaction, epoch: str, began: float) -> None:
        progress = tx.shared(_progress_of(epoch))
        if not progress or progress.get("is_open"):
            return
        reports: dict[str, Report] = progress["reports"]
        heard = {name: {"since": report["since"]} for name, report in reports.items()}
        tx.share(_progress_of(epoch), {"reports": heard, "is_open": True}, expires=True)
        if not (losses := [report["since"] for report in reports.values() if report["since"] is not None]):
            return
        since, missing = min(losses), set()
        for name, report in reports.items():
            missing |= {other for other, until in report["roster"].items() if until > since and other not in reports}
            missing |= {name} if report["remembers_from"] > max(since - self._lease, 0) else set()
        stops = sorted((stop for one in reports.values() for stop in one["stops"]), key=lambda one: one[1]["at"])
        for plan_id, stop in stops:
            inbox.post(tx, plan_id, stop)
        writes = sum(one["writes"] for one in reports.values())
        put_back = f"Writes put back: {writes:,}. Holds, cancels, rollbacks and rejections put back: {len(stops):,}."
        if missing:
            put_back += f" There is no full record from {', '.join(sorted(missing)[:5])}."
        plans = sorted({plan_id for report in reports.values() for plan_id in report["plans"]})
        rewind = rewind_of(self._store, epoch, since, began, is_doubted=bool(missing))
        rewind["has_amendments"] = any(report["amended_at"] > since - CLOCK_SLACK for report in reports.values())
        declare(tx, rewind, put_back, plans)


def recover(store: JournalStore, journal: "Journal", by: str) -> str:
    """Declare a loss that no worker has seen. Returns the id of its escalation."""
    while True:
        epoch, epochs = store.epochs()
        # The store may have restarted again since the loss, in epochs that no worker has opened.
        earlier = [name for name in epochs if name != epoch]
        progress = map(_parsed, store.shared_values([_progress_of(name) for name in earlier]) if earlier else ())
        opened = [name for name, one in zip(earlier, progress, strict=True) if one and one.get("is_open")]
        since = max((epochs[name].last_commit for name in (*earlier[:1], *opened)), default=0)
        rewind = rewind_of(store, f"{epoch} recovered", since, store.now(), is_doubted=True)
        declared = partial(declare, rewind=rewind, put_back=f"{by} has said so, and nothing was put back.")
        journal.decide_shared(declared, in_epoch=epoch, ends_it=True)
        if rewind in (_parsed(store.shared_values([REWINDS])[0]) or ()):
            return rewind["escalation_id"]


def rewind_of(store: JournalStore, name: str, since: float, noticed: float, *, is_doubted: bool) -> Rewind:
    period = store.key_retention()
    return Rewind(
        escalation_id=digest(["rewind", name])[:16],
        since=since,
        noticed=max(noticed, since),  # the new server's clock may be behind the old one's
        is_doubted=is_doubted,
        has_amendments=False,
        same_keys_until=(since // period + 1) * period,
        dismissed=None,
    )


def declare(tx: SharedTransaction, rewind: Rewind, put_back: str, plans: list[str] | None = None) -> None:
    tx.share(REWINDS, [*(tx.shared(REWINDS) or ()), rewind][-_REWINDS_KEPT:])
    if rewind["dismissed"]:
        return
    lost = f"what was committed after {spell_time(rewind['since'])}" if rewind["since"] else "everything"
    doubt = (
        "Every other write is in doubt in the plans that were unfinished, and in those that come with an id or an "
        "idempotency key of their own until this is dismissed."
        if rewind["is_doubted"]
        else "No other write is in doubt."
    )
    advice = "Submit the lost plans again under their own ids, and repeat lost signals and decisions."
    case = Escalation(
        timestamp=moment(tx.now),
        escalation_id=rewind["escalation_id"],
        plan_id=None,
        reason="store_rewound",
        error=Error(kind="store_rewound", message=f"The store has lost {lost}. {put_back} {doubt} {advice}"),
        actions=list(OFFERED["store_rewound"]),
        body="\n".join(plans[:_PLANS_NAMED]) if plans else None,
    )
    tx.escalations.append(case)


def _add_report(tx: SharedTransaction, epoch: str, witness: str, report: Report) -> None:
    progress = tx.shared(_progress_of(epoch)) or {"reports": {}}
    if not progress.get("is_open"):
        tx.share(_progress_of(epoch), {"reports": progress["reports"] | {witness: report}}, expires=True)


def _awaits_a_witness(reports: dict[str, Report]) -> bool:
    """Once a loss is known, a silent witness only raises the doubt."""
    is_silent = any(name not in reports for report in reports.values() for name in report["alive"])
    return is_silent and all(report["since"] is None for report in reports.values())


def _warn_if_ended(tx: Transaction) -> None:
    if tx.state.ending:
        rewinds.warn_of_leftovers(tx)


def _report_again(tx: Transaction, writes: list[SentWrite]) -> None:
    """The store may have kept an intent and lost its outcome. One that it has kept changes nothing."""
    for write in writes:
        if write.outcome not in (None, "unsent") and write.data and write.nonce == tx.state.nonce:
            jobs = tx.state.jobs
            if write.job in jobs and (job := jobs[write.job]).sent == write.intent and job.address != write.address:
                tx.emit(e.BaseUrlChosen(job.id, write.address))
            outcome = Outcome(cast(OutcomeKind, write.outcome), write.output, "The store had lost this outcome.")
            outcomes.report(tx, write.job, write.intent, outcome)
    rewinds.revisit(tx, dict.fromkeys(write.job for write in writes))


def _if_stored(journal: "Journal", plan_id: str, decision: Callable[[Transaction], None]) -> None:
    try:
        with suppress(PlanwardError):
            journal.decide(plan_id, decision)
    except Exception:  # one broken plan must not keep the epoch closed for all
        log.exception("What the store had lost could not be given to a plan.", extra={"plan_id": plan_id})


def _progress_of(epoch: str) -> str:
    """A shared value: the witnesses' reports on an epoch, and whether it is open."""
    return f"epoch:{epoch}"


def _parsed(text: str | None) -> Json:
    return text and json.loads(text)
