"""The simulation under rules for two approvers. It keeps its own count of who has agreed to which arguments."""

from collections import defaultdict
from contextlib import suppress

from planward import PlanwardError
from planward.contracts.values import digest
from support.rewinding import RewindingSimulation
from support.simulation import Simulation

PEOPLE = {"rita": "rita", "Rita ": "rita", "rita@example.com": "rita", "raj": "raj", "RAJ": "raj", "ida": "ida"}
TWO = {"then": "require_approval", "approvers": 2}


def is_large(tool, args):
    return tool == "t.keyed" or args.get("n", 0) > 1


class ApprovingSimulation(Simulation):
    rules = (
        {"name": "keyed", "tool": "t.keyed", **TWO},
        {"name": "large", "tool": "t.*", "when": "has(${args}.n) && ${args.n} > 1", **TWO},
    )
    remembers = True  # that a step has once needed two

    def __init__(self, dice):
        super().__init__(dice)
        self.agreed, self.was_large, self.read, self.counted = defaultdict(set), set(), [], set()

    def moves(self):
        return super().moves() | {self.review: 12, self.approve_an_old_page: 3}

    def approve_an_old_page(self):
        if case := self.pick(self.read[-4:]):
            with suppress(PlanwardError):
                self.decide(case, "approve")

    def decide(self, case, action, **fields):
        by, step = self.pick(PEOPLE), (case.plan_id, case.step_id, case.undo)
        if case.reason == "approval":
            self.read.append(case)
            self.was_large.update([step] if self.remembers and is_large(case.tool, case.args) else [])
        try:
            self.rig.resolve(action, case.plan_id, case, by, **fields)
        except PlanwardError as refusal:
            if "as an approver of these arguments already" in str(refusal):
                return
            raise
        args = fields.get("args", case.args)
        if action == "approve" or args != case.args:
            self.agreed[*step, case.tool, digest(args)].add(PEOPLE[by])

    def advance(self, flight=None):
        self.check_the_approvers()
        super().advance(flight)

    def check(self):
        self.check_the_approvers()
        super().check()

    def check_the_approvers(self):
        for call in (flight.call for flight in self.flights if flight.call.intent.token not in self.counted):
            self.counted.add(call.intent.token)
            tool, step = call.intent.tool.partition("@")[0], (call.plan_id, call.step_id, call.job.endswith(":undo"))
            if call.intent.purpose == "call" and tool.startswith("t."):
                is_amended = call.args.get("n") in (1, 2)
                if is_large(tool, call.args) or (is_amended and step in self.was_large):
                    assert len(self.agreed[*step, tool, digest(call.args)]) >= 2, "A call has too few approvers."


class RewindingApprovals(ApprovingSimulation, RewindingSimulation):
    remembers = False
