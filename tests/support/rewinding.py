"""The simulation on a store that restarts, and goes back to earlier states. One worker always lives to see that."""

from planward.contracts.messages import ENDED
from support.rig import LEASE
from support.simulation import Simulation


class RewindingSimulation(Simulation):
    def __init__(self, dice):
        super().__init__(dice)
        self.workers = [self.rig.start_worker() for _ in range(2)]
        self.backup, self.has_deaths = self.rig.store.backup(), dice.random() < 0.5

    def moves(self):
        return super().moves() | {self.back_up: 1, self.rewind: 1, self.switch_worker: 5}

    def switch_worker(self):
        self.rig.switch_to(self.pick(self.workers))

    def back_up(self):
        self.log.append("back up")
        self.backup = self.rig.store.backup()

    def rewind(self):
        self.rig.look()
        if self.has_deaths and self.dice.random() < 0.5:
            self.log.append("kill")
            tokens = self.rig.kill(self.workers.pop(self.dice.randrange(2)))
            for flight in [flight for flight in self.flights if flight.call.intent.token in tokens]:
                self.crash(flight)
        self.log.append(("rewind", self.rig.now))
        self.rig.now += 0.01
        self.rig.store.restart(self.backup)
        for seconds in (LEASE / 2, LEASE / 2 + 1):
            self.rig.look()
            if self.dice.random() < 0.5:  # lookups, people and outcomes go on during the pause
                self.submit()
                self.dice.choice([self.wake, self.advance, self.review])()
            self.pass_time(seconds)
        self.rig.look()
        self.rig.look()
        self.workers += [self.rig.start_worker() for _ in range(2 - len(self.workers))]
        self.submit()
        self.back_up()

    def submit(self):
        super().submit()
        for plan in self.plans:  # so that the rig's states show the stops that were put back
            self.rig.decide(plan, lambda tx: None)

    def pass_time(self, seconds=None):
        super().pass_time(seconds)
        for journal, witness in self.rig.witnesses.items():
            witness.look(journal)
        self.rig.refresh()

    def check_the_order(self, flight):
        """A lost journal does not know of the call."""

    def check(self):
        self.check_nothing_happened_twice()
        assert not self.stopped_by_may_send()

    def check_the_end(self):
        """With every worker's record, each effect is in a receipt or a person has been told of it."""
        receipts = {plan: self.rig.status(plan).receipt for plan in self.accountable()}
        assert all(self.rig.status(plan).status in ENDED for plan in self.rig.states)
        if self.has_deaths or any(case.reason == "late_effect" for case in self.rig.cases.values()):
            return
        applied, unknown = (
            {self.ref_of(self.rig.states[plan].jobs[job]) for plan in receipts for job in getattr(receipts[plan], part)}
            for part in ("applied", "unknown")
        )
        standing = {ref for ref in self.provider.made if self.provider.stands(ref)}
        assert applied <= standing, "Not applied."
        assert standing <= applied | unknown, "A receipt hides an effect."
