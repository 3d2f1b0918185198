"""The real machine, journal and gate with no server. Time moves when a test says so, and a call awaits its outcome."""

import itertools
from contextlib import contextmanager
from functools import partial

from planward.contracts.controls import Controls, fingerprint
from planward.contracts.plan import Procedure
from planward.contracts.policy import ToolPolicy
from planward.contracts.soundness import parse_plan, unsound
from planward.machine import events as e
from planward.machine import projections
from planward.machine.effects import attempt, outcomes
from planward.machine.job import PLAN
from planward.machine.plan import commands, inbox, review, scheduler
from planward.machine.ports import Outcome
from planward.machine.steps import wait
from planward.payloads import Redactor
from planward.store.journal import Journal
from planward.store.reading import Reader
from planward.store.witness import Witness
from planward.tools.declaration import Tool
from planward.tools.gate import Gate
from planward.tools.models.drivers import ModelDriver
from planward.tools.models.tool import model_tool
from planward.tools.procedures import ProcedureTool
from planward.tools.registry import Registry
from support.memory_store import MemoryStore

LEASE = 10
SETTLE = 30
KEY_TTL = 600

_BY_REF = {"tool": "t.find", "args": {"ref": "${args.ref}"}}
POLICIES = {
    "t.read": {"effect": "read"},
    "t.find": {"effect": "read"},
    "t.idempotent": {"effect": "idempotent"},
    "t.keyed": {"effect": "keyed", "key_ttl": KEY_TTL},
    "t.write": {},
    "t.undo": {"effect": "idempotent"},
    "t.undo_once": {},
    "t.findable": {"lookup": _BY_REF | {"settle": SETTLE}},
    "t.keyed_findable": {"effect": "keyed", "key_ttl": KEY_TTL, "lookup": _BY_REF | {"settle": SETTLE}},
    "t.verified": {"verify": _BY_REF | {"within": 20}},
    "t.named": {"idempotency_key": "${args.ref}"},
}
_ARGS = {"properties": {"ref": {"type": "string"}, "n": {"type": "integer"}}, "required": ["ref"]}


def step(name, tool="t.write", **fields):
    return {"step_id": name, "tool": tool, "args": {"ref": name}, **fields}


def undo_with(tool="t.undo"):
    return {"undo": {"tool": tool, "args": {"ref": "${args.ref}"}}}


def gate_with(tools=None, serve=None, hooks=(), driver=None, procedures=None, **controls):
    declared = [
        Tool(name, partial(serve, name) if serve else None, input=_ARGS, output={"type": "object"}, **policy)
        for name, policy in POLICIES.items()
    ]
    settings = {name: ToolPolicy.model_validate(policy) for name, policy in (tools or {}).items()}
    model = model_tool("default", driver or ModelDriver(driver="none"), hooks, lambda pin: registry[pin].tool)
    named = [ProcedureTool(name, Procedure.model_validate(body)) for name, body in (procedures or {}).items()]
    registry = Registry([*declared, *named], settings, [model])
    return Gate(registry, Redactor(), Controls.model_validate(controls), hooks)


def _in_store(name):
    return property(lambda rig: getattr(rig.store, name), lambda rig, value: setattr(rig.store, name, value))


class Rig:
    """Where a method takes `plan`, it defaults to the first one submitted, whose id is p."""

    now, has_room, catalog = map(_in_store, ("clock", "has_room", "catalog"))
    journals, values, records, leases, timers = map(_in_store, ("journals", "data", "records", "leases", "timers"))
    changes, cases = map(_in_store, ("changes", "escalations"))

    def __init__(self, gate=None):
        self.gate, self.store, self.states = gate or gate_with(), MemoryStore(), {}
        self.witnesses, self._idle_journals, self._senders = {}, [], {}
        self._names = (f"worker{n}" for n in itertools.count())
        self._tokens = (f"token{n}" for n in itertools.count())

    def submit(self, *steps, plan="p", accept=True, token=None, stored_in=e.FORMAT, **fields):
        checked, signer = parse_plan({"steps": list(steps), **fields}, unsound), token and fingerprint(token)
        self.store.version = stored_in
        assert Journal(self.store, observe=self.committed).submit(plan, checked, signer)
        with self._journal(plan):
            pass
        if accept:
            self.wake(PLAN, plan)

    def decide(self, plan, decision):
        """The decision runs again after a conflict."""
        with self._journal(plan) as journal:
            return journal.decide(plan, decision)

    def committed(self, tx):
        """For a subclass: called once for each decision that has made a journal entry."""

    def before_next_commit(self, action):
        """Run `action()` between the next decision's reads and its commit. What it decides, another worker does."""
        self.store.before_commit = action

    def lose_next_reply(self, meanwhile=lambda: None):
        """The next commit is made, its reply is lost, `meanwhile()` runs, and the same commit is sent again."""
        self.store.after_lost_reply = meanwhile

    def _new_worker(self):
        witness = Witness(self.store, next(self._names), LEASE, pause=LEASE)

        def observe(tx):
            witness.committed(tx)
            self._senders |= {event.intent.token: witness for event in tx.events if isinstance(event, e.Intended)}
            self.committed(tx)

        journal = Journal(self.store, observe=observe, witness=witness)
        self.witnesses[journal] = witness
        while witness.look(journal):
            pass
        return journal

    def start_worker(self):
        """It makes the decisions from now on."""
        self._idle_journals.append(journal := self._new_worker())
        return journal

    def switch_to(self, journal):
        self._idle_journals.sort(key=lambda other: other is journal)

    def kill(self, journal):
        """What it remembers is gone. Returns the tokens of its calls."""
        self._idle_journals.remove(journal)
        witness = self.witnesses.pop(journal)
        return {token for token, sender in self._senders.items() if sender is witness}

    def look(self):
        """Each worker compares what it remembers with the store."""
        for journal, witness in list(self.witnesses.items()):
            while witness.look(journal):
                pass
        self.refresh()

    def refresh(self):
        self.states = {plan: self.refold(plan)[0] for plan in self.states if self.journals[plan]}

    def restart_store(self, backup=None):
        """And let the pause after it go by."""
        self.look()
        self.store.restart(backup)
        self.pause()

    def pause(self):
        self.look()
        self.now += LEASE
        self.look()
        self.look()

    @contextmanager
    def _journal(self, plan):
        """Each stands for a worker process with its own cache, so a decision inside another gets a different one."""
        journal = self._idle_journals.pop() if self._idle_journals else self._new_worker()
        try:
            yield journal
            with journal.reading(plan) as reader:
                self.states[plan] = reader.state
        finally:
            self._idle_journals.append(journal)

    def wake(self, job, plan="p"):
        """The call that the job makes now, if any."""
        if job == PLAN:
            self.decide(plan, lambda tx: scheduler.look_at_plan(tx, self.gate))
            return None
        token = next(self._tokens)
        return self.decide(plan, lambda tx: attempt.begin(tx, job, self.gate, token, LEASE))

    def next_call(self, plan="p"):
        """Let time pass until the plan makes a call. None if it never will by itself."""
        while timers := [(due, job) for (owner, job), due in self.timers.items() if owner == plan]:
            due, job = min(timers, key=lambda timer: timer[0])
            self.now = max(self.now, due + 0.001)
            if call := self.wake(job, plan):
                return call
        return None

    def report(self, call, outcome, **fields):
        if isinstance(outcome, str):
            outcome = Outcome(outcome, **{"output": {"ok": True} if outcome == "success" else None, **fields})
        self._senders[call.intent.token].returned(call.intent.token, outcome)
        if self.journals[call.plan_id]:
            self.decide(call.plan_id, lambda tx: outcomes.report(tx, call.job, call.intent, outcome))

    def report_and_go_on(self, call, outcome):
        """In one commit, as the inline executor does. Returns the next call, if there is one."""
        token = next(self._tokens)
        self._senders[call.intent.token].returned(call.intent.token, outcome)

        def decide(tx):
            outcomes.report(tx, call.job, call.intent, outcome)
            return attempt.begin_next(tx, lambda job: attempt.begin(tx, job, self.gate, token, LEASE))

        return self.decide(call.plan_id, decide)

    def play(self, *kinds, plan="p"):
        """Give the plan's next calls these outcomes, and return the calls."""
        calls = []
        for kind in kinds:
            calls.append(self.next_call(plan))
            assert calls[-1], f"No call was made for {kind} to answer."
            self.report(calls[-1], kind)
        return calls

    def run(self, plan="p"):
        """Make the plan's calls through the gate until it needs no more, and give its status."""
        while call := self.next_call(plan):
            self.report(call, self.gate.perform(call, float("inf"), None))
        return self.status(plan)

    def ran_out(self, plan="p"):
        """The plan's status, once it has gone as far as it can with no further call."""
        assert self.next_call(plan) is None
        return self.status(plan)

    def open_cases(self, plan="p"):
        return [self.cases[name] for name in self.states[plan].escalations]

    def reasons(self, plan="p"):
        return [case.reason for case in self.open_cases(plan)]

    def resolve(self, action, plan="p", case=None, by="ida", **fields):
        name = (case or self.open_cases(plan)[0]).escalation_id
        self.decide(plan, lambda tx: review.resolve(tx, name, review.Decision(action, by, **fields)))

    def steer(self, command, plan="p"):
        self.decide(plan, lambda tx: getattr(commands, command)(tx, "ida", None))

    def post(self, command, plan="p"):
        """A stop from a client that gets no further than the inbox."""
        stop = inbox.Stop(command=command, by="ida", note=None)
        Journal(self.store).decide_shared(lambda tx: inbox.post(tx, plan, stop))

    def signal(self, name, data=None, plan="p"):
        self.decide(plan, lambda tx: wait.signal(tx, name, data))

    def status(self, plan="p"):
        values = self.values[plan]
        position = len(self.journals[plan])
        return projections.snapshot(self.states[plan], position, self.now, lambda n: n and values[n], values)

    def refold(self, plan="p"):
        """The state and the StateChanges, from the journal's text alone."""
        reader = Reader(self.store, plan)
        changes = list(reader.changes())
        return reader.state, changes
