"""Drives the machine with workers that crash, freeze and run late, wake-ups in any order, and honest reviewers.

It leaves out only what the manual says cannot be promised: a worker that freezes between its last look at its
lease and the socket, and a request that arrives later than `settle`.
"""

from dataclasses import dataclass

from planward import PlanwardError
from planward.contracts.messages import ENDED
from planward.machine.effects.transitions import UNSAFE
from planward.machine.job import NotMade, Running, Scheduled
from planward.machine.plan import commands
from planward.machine.ports import Call, Outcome
from planward.machine.state import Tally, share_of
from planward.machine.steps.wait import signal_of
from support.provider import Provider
from support.random_plans import PROCEDURES, random_plan, random_reply
from support.rig import LEASE, Rig, gate_with, undo_with
from support.scripted_model import Scripted

TOOLS = {
    "t.write": undo_with("t.undo_once") | {"approval_timeout": 100},
    **dict.fromkeys(["t.keyed", "t.findable", "t.named", "t.idempotent"], undo_with()),
    "t.verified": {"concurrency": 1, "per_tenant": {"concurrency": 2}},
    "t.find": {"concurrency": 2, "rate_limit": "2/3s", "per_tenant": {"concurrency": 1, "rate_limit": "1/s"}},
}
BUDGET = {"name": "writes", "tool": "t.*findable", "max": 2, "per": "3000d"}


@dataclass(eq=False)
class Flight:
    """A call in a worker's hands."""

    call: Call
    send_by: float
    stage: str = "intended"  # then sent, then answered
    outcome: Outcome | None = None
    frozen: bool = False
    was_frozen: bool = False
    was_cut_off: bool = False


class Simulation:
    rules = ()

    def __init__(self, dice):
        self.dice = dice
        self.provider = Provider(dice, lambda: self.rig.now)
        model = Scripted(answer=lambda request: random_reply(dice, request))
        controls = {"budgets": [BUDGET], "rules": self.rules}
        self.rig = Rig(gate_with(TOOLS, self.provider.serve, driver=model, procedures=PROCEDURES, **controls))
        self.flights, self.inline = [], dice.choice([0, 0.5, 1])  # the share of workers that run steps inline
        self.log = []

    def run(self):
        self.plans = {name: self.new_plan(name) for name in "pqr"[: self.dice.randint(1, 3)]}
        self.log.append(self.plans)
        self.submit()
        moves = self.moves()
        try:
            for move in self.dice.choices(list(moves), list(moves.values()), k=self.dice.randint(20, 200)):
                move()
                self.check()
            self.calm_down()
            self.check_the_end()
        except Exception as error:
            error.add_note("\n".join(map(str, self.log)))
            raise

    def new_plan(self, name):
        return random_plan(self.dice, name)

    def submit(self):
        for name, plan in self.plans.items():
            fields = dict(plan)
            if not self.rig.journals[name]:
                self.rig.submit(*fields.pop("steps"), plan=name, accept=False, **fields)

    def moves(self):
        return {
            self.wake: 10,
            self.advance: 14,
            self.pass_time: 4,
            self.review: 3,
            self.wake_anything: 1,
            self.time_out: 2,
            self.crash: 1,
            self.freeze: 1,
            self.cut_off: 3,
            self.thaw: 1,
            self.signal: 1,
            self.race: 3,
            self.overtake: 3,
            self.steer: self.dice.choice([0, 1]),
            self.continue_plan: self.dice.choice([0, 0.5]),
        }

    def pick(self, choices):
        choices = list(choices)
        return self.dice.choice(choices) if choices else None

    def wake(self, timer=None):
        """A wake-up that is lost leaves its timer in place, to be picked another time."""
        if timer := timer or self.pick(timer for timer, due in self.rig.timers.items() if due <= self.rig.now):
            plan, job = timer
            call = self.rig.wake(job, plan)
            self.log.append(("wake", self.rig.now, plan, job, call and call.intent))
            if call:
                self.flights.append(Flight(call, self.rig.now + call.send_within))

    def wake_anything(self, plan=None):
        plan = plan or self.pick(self.rig.states)
        self.wake((plan, self.pick(job.id for job in self.rig.states[plan].jobs)))

    def race(self):
        """Another worker or a person commits between a decision's reads and its commit, or before its lost reply."""
        other = self.dice.choice([self.wake, self.wake_anything, self.advance, self.time_out, self.review])
        self.dice.choice([self.rig.before_next_commit, self.rig.lose_next_reply])(lambda: (self.rig.refresh(), other()))
        self.log.append("race")
        self.dice.choice([self.wake, self.advance, self.time_out])()
        self.rig.store.before_commit = self.rig.store.after_lost_reply = None  # if that move made no commit

    def advance(self, flight=None):
        if not (flight := flight or self.pick(flight for flight in self.flights if not flight.frozen)):
            return
        if flight.stage == "answered":
            self.flights.remove(flight)
            for _ in range(self.dice.choice([1, 1, 1, 2])):  # a worker that sees an error reports again
                if not (flight.outcome.kind == "success" and self.dice.random() < self.inline):
                    self.rig.report(flight.call, flight.outcome)
                elif call := self.rig.report_and_go_on(flight.call, flight.outcome):
                    self.log.append(("go on", self.rig.now, call.job, call.intent))
                    self.flights.append(Flight(call, self.rig.now + call.send_within))
        elif flight.stage == "sent":
            self.check_the_order(flight)
            flight.stage, flight.outcome = "answered", self.rig.gate.perform(flight.call, float("inf"), None)
        elif self.rig.now >= flight.send_by:
            flight.stage, flight.outcome = "answered", Outcome("unsent")
        else:
            flight.stage = "sent"
        self.log.append(("advance", flight.call.intent.token, flight.stage, flight.outcome, flight in self.flights))

    def time_out(self):
        if flight := self.pick(flight for flight in self.flights if flight.stage == "sent"):
            self.log.append(("time out", flight.call.intent.token))
            self.rig.report(flight.call, Outcome("timeout", lingers=True))

    def overtake(self):
        """A call times out, and its next attempt is answered first."""
        if slow := self.pick(f for f in self.flights if f.stage == "sent" and f.call.intent.effect == "idempotent"):
            self.log.append(("overtake", slow.call.intent.token))
            self.rig.report(slow.call, Outcome("timeout", lingers=True))
            self.pass_time(3)
            self.wake((slow.call.plan_id, slow.call.job))
            while (last := self.flights[-1]) is not slow and last.call.job == slow.call.job and not last.frozen:
                self.advance(last)

    def crash(self, flight=None):
        if flight := flight or self.pick(self.flights):
            if flight.stage == "sent" and self.dice.random() < 0.5:
                self.advance(flight)
            self.log.append(("crash", flight.call.intent.token))
            self.flights.remove(flight)

    def freeze(self):
        if flight := self.pick(flight for flight in self.flights if flight.stage != "sent"):
            self.log.append(("freeze", flight.call.intent.token))
            flight.frozen = flight.was_frozen = True

    def cut_off(self):
        """A call looks dead just while its case is reviewed, and is heard from before its step is woken."""
        if not (flight := self.pick(flight for flight in self.flights if flight.stage == "sent")):
            return
        plan, token = flight.call.plan_id, flight.call.intent.token
        state = self.rig.states[plan]
        job = next((job for job in state.jobs if job.id == flight.call.job), None)  # a rewind may have lost it
        if job and job.escalation_id and token in self.rig.leases and not (state.held or state.stopping):
            self.log.append(("cut off", token))
            flight.was_cut_off = True
            self.rig.leases[token] = self.rig.now
            self.review(self.rig.cases[job.escalation_id])
            self.rig.leases[token] = self.rig.now + LEASE
            self.wake((plan, job.id))

    def thaw(self):
        for flight in self.flights:
            flight.frozen = False

    def pass_time(self, seconds=None):
        seconds = seconds or self.dice.choice([0.3, 1, 3, 12, 40, 700])
        for flight in list(self.flights):
            if flight.stage == "sent" and flight.call.intent.effect == "keyed" and seconds > LEASE:
                self.advance(flight)  # a request does not outlast the margin on its key's life
        self.rig.now += seconds
        for flight in self.flights:
            if not flight.frozen and flight.call.intent.token in self.rig.leases:
                self.rig.leases[flight.call.intent.token] = self.rig.now + LEASE

    def steer(self):
        plan, command = self.pick(self.rig.states), self.pick(["hold", "resume", "resume", "cancel", "roll_back"])
        self.log.append((command, plan))
        if command != "resume" and self.dice.random() < 0.5:
            self.rig.post(command.replace("_", ""), plan)
            self.wake_anything(plan)
            return
        try:
            self.rig.steer(command, plan)
        except PlanwardError:
            assert self.is_continued(plan) or self.rig.states[plan].ending

    def continue_plan(self):
        """With the same steps, so that each write of the old plan is one that the new one could repeat."""
        if len(self.plans) < 6:
            old, new = self.pick(self.plans), f"next{len(self.plans)}"
            self.plans[new] = self.plans[old] | {"continues": old}
            self.log.append(("continue", old, new))
            self.submit()

    def is_continued(self, plan):
        """A decision may have found that in the plan's inbox."""
        self.rig.refresh()
        return self.rig.states[plan].successor

    def signal(self, plan=None):
        plan = plan or self.pick(self.rig.states)
        state = self.rig.states[plan]
        awaited = sorted({signal_of(job) for job in state.jobs if job.step.wait_for} - state.signals.keys())
        if awaited and not (state.ending or state.stopping or state.deadline <= self.rig.now):
            self.log.append(("signal", plan, name := self.pick(awaited)))
            try:
                self.rig.signal(name, {"ref": "signal"}, plan)
            except PlanwardError:
                assert self.is_continued(plan)
            return True
        return False

    def review(self, case=None):
        """A reviewer looks in the provider's books, and cannot see a request that is still on its way."""
        if not (case := case or self.pick(case for plan in self.rig.states for case in self.rig.open_cases(plan))):
            return
        self.provider.turn_to(case.tenant)
        happened = bool(case.args) and self.provider.stands(case.args["ref"]) != case.undo
        truthful = {"done": happened, "resend": not happened}
        actions = [action for action in case.actions if truthful.get(action, True)]
        action = self.dice.choices(actions, [1 if action in ("skip", "fail", "reject") else 3 for action in actions])[0]
        fields = {"output": case.args} if action == "done" else {}
        if action in ("retry", "resend", "approve") and case.args and self.dice.random() < 0.3:
            fields["args"] = case.args | {"n": self.dice.randint(1, 2)}
        self.log.append(("review", case.plan_id, case.step_id, case.reason, action))
        try:
            self.decide(case, action, **fields)
        except PlanwardError as refusal:
            reasons = {"resend": "still running", "skip": "could overwrite", "done": "is making this effect"}
            lacks_a_field = action == "done" and "is missing" in str(refusal)  # which some plans' outputs ask for
            assert lacks_a_field or reasons.get(action, "expired") in str(refusal) or self.is_continued(case.plan_id)

    def decide(self, case, action, **fields):
        self.rig.resolve(action, case.plan_id, case, **fields)

    def calm_down(self):
        self.provider.calm = True
        self.thaw()
        for _ in range(2000):
            if held := [plan for plan, state in self.rig.states.items() if state.held]:
                self.rig.decide(held[0], lambda tx: tx.state.ending or commands.resume(tx, "ida", None))
            elif self.flights:
                self.advance()
            elif any(due <= self.rig.now for due in self.rig.timers.values()):
                self.wake()
            elif any(map(self.signal, self.rig.states)):
                pass
            elif any(state.escalations for state in self.rig.states.values()):
                self.review()
                self.pass_time(1)
            elif self.rig.timers:
                self.pass_time(min(self.rig.timers.values()) - self.rig.now + 0.01)
            else:
                return
            self.check()
        raise AssertionError("The plans never came to rest.")

    def check_the_order(self, flight):
        """An idempotent call is about to land. If its step has let the plan go on, it may overwrite a later write."""
        if flight.call.intent.effect == "idempotent" and not (flight.was_frozen or flight.was_cut_off):
            ending = self.rig.states[flight.call.plan_id].jobs[flight.call.job].ending
            assert ending not in ("success", "skipped", "rolled_back"), "A write landed out of order."

    def check_nothing_happened_twice(self):
        counts = (count for made in self.provider.books.values() for count in made.values())
        assert max(counts, default=0) <= 1, "An effect happened twice."

    def check(self):
        self.check_nothing_happened_twice()
        assert not self.stopped_by_may_send()
        claimed = set()
        # After a late effect two plans may both count it. A person is told, and is asked before either undoes it.
        disputed = {case.args["ref"] for case in self.rig.cases.values() if case.reason == "late_effect"}
        assert len([f for f in self.flights if f.call.intent.tool == "t.verified@1" and not f.was_frozen]) <= 1
        finds = [f.call.tenant for f in self.flights if f.call.intent.tool == "t.find@1" and not f.was_frozen]
        assert len(finds) == len(set(finds)), "Over a tenant's concurrency."
        for plan, state in self.rig.states.items():
            moving = [job for job in state.jobs if isinstance(job.phase, Scheduled | Running)]
            is_at_rest = state.status in {*ENDED, "held", "queued"} or state.awaits_predecessor
            assert moving or is_at_rest or state.escalations, "Stuck."
            assert (state.status == "escalated") == (bool(state.tally.escalated) and not moving and not state.held)
            for job in moving:
                assert (plan, job.id) in self.rig.timers or is_at_rest or job.waiting_on.startswith("the signal")
            for job in state.jobs:
                assert job.ending or state.status not in ENDED
                assert len(job.active) <= max(job.for_each.parallel, 1)
                if agent := job.step.agent:
                    calls = [state.jobs[f"{job.id}[{n}]"] for n in range(job.launched)]
                    assert {call.step.tool for call in calls} <= set(agent.allowed_actions)
                    assert disputed or sum(call.effect != NotMade() for call in calls) <= agent.max_writes
                for need in state.graph_in(job.within).needs[job.step.step_id] if job.is_step and job.attempts else ():
                    assert state.step_named(need, job.within).ending
                if job.group and job.ending:
                    self.check_a_group(state, job)
            if plan not in self.accountable():
                continue
            receipt = self.rig.status(plan).receipt
            applied = {self.ref_of(state.jobs[name]) for name in receipt.applied}
            assert all(self.provider.stands(ref) for ref in applied - disputed), "Not applied."
            claimed |= {self.ref_of(state.jobs[name]) for name in receipt.applied + receipt.unknown}
        assert {ref for ref in self.provider.made if self.provider.stands(ref)} <= claimed, "A receipt hides an effect."
        budgeted = [job for job in self.jobs() if job.is_applied and "findable" in job.tool]
        assert len([job for job in budgeted if job.request.charges]) <= BUDGET["max"], "Over budget."

    def accountable(self):
        """The plans whose writes no other has inherited."""
        inherited = {plan for state in self.rig.states.values() for plan in state.predecessors or ()}
        return [plan for plan in self.rig.states if plan not in inherited]

    def check_a_group(self, state, job):
        below = list(state.below(job))
        assert all(one.ending for one in below)
        if not any(case.reason == "late_effect" for case in self.rig.cases.values()):
            was_asked = state.stopping or any(one.was_escalated for one in state.jobs)
            must_be_undone = job.ending == "failed" and job.step.on_failure == "rollback" and not job.within
            undoable = [one for one in below if one.is_applied and state.specs[one.tool].undo]
            assert was_asked or not (must_be_undone and undoable), "A group is not rolled back."
            has_no_effect = job.ending == "rolled_back" or job.request.primary
            assert not (has_no_effect and any(one.may_stand for one in below)), "A group is half done."

    def check_the_end(self):
        for plan, state in self.rig.states.items():
            changes, report = self.rig.changes[plan], self.rig.status(plan)
            assert self.rig.refold(plan) == (state, changes)
            assert state.tally == Tally(*map(sum, zip(*map(share_of, state.jobs), strict=True)))
            assert [change.sequence for change in changes] == list(range(1, len(changes) + 1))
            assert report.status in ENDED and report.status == [c for c in changes if not c.step_id][-1].status
            last_word = {change.step_id: change.status for change in changes if change.step_id}
            untold = {name: report.steps[name].status for name in state.inheritance if name in report.steps}
            assert untold | last_word == {name: step.status for name, step in report.steps.items()}
            if report.status == "success":
                assert all(state.jobs[name].within for name in report.receipt.undone)
        records = [record for name, record in self.rig.records.items() if name.startswith("record:")]
        assert not [record for record in records if record["state"] == "held"]

    def stopped_by_may_send(self):
        return [case.error.message for case in self.rig.cases.values() if case.error and UNSAFE in case.error.message]

    def jobs(self):
        return [job for state in self.rig.states.values() for job in state.jobs]

    def ref_of(self, job):
        return next(values[job.args] for values in self.rig.values.values() if job.args in values)["ref"]
