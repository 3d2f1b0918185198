"""What references can read at a point in a plan. An output is fetched only when a reference asks for it."""

from collections.abc import Iterator, Mapping

from planward.contracts.references import Scope
from planward.contracts.values import Json
from planward.machine.draft import Draft
from planward.machine.reports import step_status
from planward.machine.state import Job


class _Steps(Mapping[str, Json]):
    def __init__(self, draft: Draft) -> None:
        self._draft = draft

    def __getitem__(self, step_id: str) -> Json:
        job = self._draft.state.jobs[step_id]
        fields: dict[str, Json] = {"status": step_status(job)}
        if job.ending == "success":
            fields["output"] = self._draft.value(job.output)
        if job.verified:
            fields["verified"] = self._draft.value(job.verified)
        return fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._draft.state.graph.needs)

    def __len__(self) -> int:
        return len(self._draft.state.graph.needs)


def plan_scope(draft: Draft) -> Scope:
    return {"plan_id": draft.state.plan_id, "inputs": draft.state.plan.inputs, "steps": _Steps(draft)}


def effect_scope(draft: Draft, job: Job) -> Scope:
    """For the operator's templates about a call that the job has made."""
    sent = {"key": job.sent.key} if job.sent else {}
    return {"args": draft.value(job.args), "output": draft.value(job.output), **sent}
