"""What references can read at a point in a plan. An output is fetched only when a reference asks for it."""

from collections.abc import Iterator, Mapping

from planward.contracts.references import BadReference, Scope, map_texts, references_in, resolve
from planward.contracts.values import Json, json_problems
from planward.machine.job import Job
from planward.machine.projections import step_status
from planward.machine.transaction import Transaction


class _Steps(Mapping[str, Json]):
    def __init__(self, tx: Transaction) -> None:
        self._tx = tx

    def __getitem__(self, step_id: str) -> Json:
        job = self._tx.state.jobs[step_id]
        fields: dict[str, Json] = {"status": step_status(job)}
        if job.ending == "success":
            fields["output"] = self._tx.value(job.output)
        if job.verified:
            fields["verified"] = self._tx.value(job.verified)
        return fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._tx.state.graph.needs)

    def __len__(self) -> int:
        return len(self._tx.state.graph.needs)


def plan_scope(tx: Transaction, job: Job | None = None) -> Scope:
    state = tx.state
    scope = {"plan_id": state.plan_id, "inputs": state.plan.inputs, "steps": _Steps(tx)}
    if job and job.index is not None and not job.given:
        scope["item"] = tx.value(state.leader_of(job).for_each.items)[job.index]
    return scope


def plan_output(tx: Transaction) -> Json:
    """The plan's `outputs`. A value from a step that was skipped or failed is null, since a branch may not be taken."""

    def if_taken(text: str) -> str | None:
        read = [ref.path for ref in references_in(text) if ref.path[0] == "steps" and ref.path[2] != "status"]
        return text if all(tx.state.jobs[str(path[1])].ending == "success" for path in read) else None

    output = resolve(map_texts(tx.state.plan.outputs, if_taken), plan_scope(tx))
    for problem in json_problems(output):  # a deep value in a deep template
        raise BadReference(str(problem))
    return output
