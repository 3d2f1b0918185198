"""The machine and the real gate with no server: time moves when a test says so, and each call waits for its outcome."""

import itertools
from collections import defaultdict
from functools import partial
from types import SimpleNamespace

from planward.contracts.controls import Controls, fingerprint
from planward.contracts.policy import ToolPolicy
from planward.contracts.soundness import parse_plan, unsound
from planward.contracts.values import digest
from planward.machine import apply, projections
from planward.machine import events as e
from planward.machine.effects import attempt, outcomes
from planward.machine.plan import commands, review, scheduler
from planward.machine.plan.conclusion import conclude
from planward.machine.ports import Outcome
from planward.machine.state import PLAN
from planward.machine.steps import start
from planward.machine.transaction import NEVER, NOW, Transaction
from planward.store.codec import Entry, read_entry, write_entry
from planward.tools.declaration import Tool
from planward.tools.gate import Gate
from planward.tools.models.drivers import ModelDriver
from planward.tools.models.tool import model_tool
from planward.tools.redaction import Redactor
from planward.tools.registry import Registry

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


def gate_with(tools=None, serve=None, hooks=(), driver=None, **controls):
    declared = [
        Tool(name, partial(serve, name) if serve else None, input=_ARGS, output={"type": "object"}, **policy)
        for name, policy in POLICIES.items()
    ]
    settings = {name: ToolPolicy.model_validate(policy) for name, policy in (tools or {}).items()}
    model = model_tool("default", driver or ModelDriver(driver="none"), hooks, lambda pin: registry[pin].tool)
    registry = Registry(declared, settings, [model])
    return Gate(registry, Redactor(), Controls.model_validate(controls), hooks)


class Rig:
    """Where a method takes `plan`, it defaults to the first one submitted, whose id is p."""

    def __init__(self, gate=None):
        self.gate, self.now = gate or gate_with(), 1000.0
        self.states, self.journals, self.changes, self.cases = {}, defaultdict(list), defaultdict(list), {}
        self.values, self.records, self.leases, self.timers = defaultdict(dict), {}, {}, {}
        self.has_room, self.catalog = True, {}
        self._tokens = (f"token{n}" for n in itertools.count())

    def world(self, plan):
        """As in the store, a plan can read only its own values."""
        return SimpleNamespace(
            value=lambda name: name and self.values[plan][name],
            values=lambda names: {name: self.values[plan][name] for name in names},
            shared=self.records.get,
            existing=lambda names: [name for name in names if name in self.records],
            has_room=lambda: self.has_room,
            catalog=lambda: self.catalog,
            lease_until=lambda token: self.leases.get(token, 0),
            renewed_until=lambda token: self.leases.get(token, 0),
        )

    def submit(self, *steps, plan="p", accept=True, token=None, stored_in=e.FORMAT, **fields):
        content = parse_plan({"steps": list(steps), **fields}, unsound).content()
        submitted = e.Submitted(digest(content), f"nonce-{plan}", stored_in, token and fingerprint(token))
        self.values[plan][submitted.plan] = content
        self.states[plan] = apply.begin(plan, parse_plan(content), submitted, self.now)
        self.decide(plan, lambda tx: tx.emit(submitted))
        self.timers[plan, PLAN] = NOW
        if accept:
            self.wake(PLAN, plan)

    def decide(self, plan, decision):
        tx = Transaction(self.states[plan], self.world(plan), self.now)
        result = decision(tx)
        conclude(tx)
        tx.state.jobs.flatten()
        self.states[plan] = tx.state
        self.journals[plan] += [write_entry(Entry("", self.now, tx.events))] if tx.events else []
        self.changes[plan] += tx.changes
        self.cases |= {case.escalation_id: case for case in tx.escalations}
        self.values[plan] |= tx.values
        _merge(self.records, tx.shared_writes)
        _merge(self.leases, tx.leases)
        _merge(self.timers, {(plan, job): None if due == NEVER else due for job, due in tx.timers.items()})
        self.timers |= dict.fromkeys(tx.wake_ups, NOW)
        return result

    def wake(self, job, plan="p"):
        """The call that the job makes now, if any."""
        if job == PLAN:
            self.decide(plan, lambda tx: scheduler.look_at_plan(tx, self.gate))
            return None
        token = next(self._tokens)
        return self.decide(plan, lambda tx: attempt.claim(tx, job, self.gate, token, LEASE))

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
        self.decide(call.plan_id, lambda tx: outcomes.report(tx, call.job, call.intent, outcome))

    def report_and_go_on(self, call, outcome):
        """In one commit, as the inline executor does. Returns the next call, if there is one."""
        token = next(self._tokens)

        def decide(tx):
            outcomes.report(tx, call.job, call.intent, outcome)
            return attempt.claim_next(tx, lambda job: attempt.claim(tx, job, self.gate, token, LEASE))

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

    def open_cases(self, plan="p"):
        return [self.cases[name] for name in self.states[plan].escalations]

    def reasons(self, plan="p"):
        return [case.reason for case in self.open_cases(plan)]

    def resolve(self, action, plan="p", case=None, **fields):
        name = (case or self.open_cases(plan)[0]).escalation_id
        self.decide(plan, lambda tx: review.resolve(tx, name, review.Decision(action, "ida", **fields)))

    def steer(self, command, plan="p"):
        self.decide(plan, lambda tx: getattr(commands, command)(tx, "ida", None))

    def signal(self, name, data=None, plan="p"):
        self.decide(plan, lambda tx: start.signal(tx, name, data))

    def status(self, plan="p"):
        return projections.snapshot(self.states[plan], len(self.journals[plan]), self.now, self.world(plan).value)

    def refold(self, plan="p"):
        """The state and the StateChanges, from the journal's text alone."""
        state, changes = None, []
        for entry in map(read_entry, self.journals[plan]):
            for event in entry.events:
                state = state or apply.begin(plan, parse_plan(self.values[plan][event.plan]), event, entry.at)
                apply.apply(state, event, entry.at)
                changes.append(projections.state_change(state, event, entry.at, self.world(plan).value))
        return state, [change for change in changes if change]


def _merge(table, changes):
    for name, value in changes.items():
        if value is None:
            table.pop(name, None)
        else:
            table[name] = value
