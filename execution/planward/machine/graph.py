"""The order of a plan's steps, as the graph that the machine walks."""

from planward.contracts.plan import ExecutionPlan, Step


class Graph:
    def __init__(self, plan: ExecutionPlan) -> None:
        self.needs: dict[str, set[str]] = {}
        self.followers: dict[str, list[str]] = {step.step_id: [] for step in plan.steps}
        previous: Step | None = None
        for step in plan.steps:
            self.needs[step.step_id] = {previous.step_id} if previous else set()
            for need in self.needs[step.step_id]:
                self.followers[need].append(step.step_id)
            previous = step

    def run_from(self, first: str, longest: int) -> list[str]:
        """`first` and the steps that follow it one after another, with no branch or join between."""
        run = [first]
        while len(run) < longest:
            followers = self.followers.get(run[-1], [])
            if len(followers) != 1 or len(self.needs[followers[0]]) != 1:
                break
            run += followers
        return run
