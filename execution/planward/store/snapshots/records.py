"""A plan's state as named records, and a state that reads a step or a job from those when it is first touched.

| Record | Holds |
|---|---|
| `head` | Every field of the state but the plan, its graph and its jobs |
| `plan` | The plan without its steps, and their ids |
| `steps:N` | A page of steps, each with its place in the graph |
| `job:ID` | A job. A step that no event has touched has none. |
| `order` | The jobs that the snapshot has written, in the order in which they came about |
| `procedure:DIGEST` | The text of a procedure that a group has opened |
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from functools import cache
from typing import Any, Protocol

from planward.contracts.plan import ExecutionPlan, Step
from planward.contracts.values import Json, decode, digest, encode
from planward.machine.apply import job_for
from planward.machine.job import PLAN, Job
from planward.machine.plan.graph import Graph, graph_of_procedure
from planward.machine.state import Jobs, PlanState
from planward.store.snapshots.packing import dumps, pack, unpack

HEAD, JOB, ORDER = "head", "job:", "order"
_PAGE = 32  # steps
_IN_THE_HEAD = [field.name for field in fields(PlanState) if field.name not in ("plan", "graph", "jobs")]
_UNLISTED = Step(tool="")  # what the step of an undo, or of a request to a model, is made from


class Source(Protocol):
    """The records as of one snapshot."""

    def get(self, name: str) -> str | None: ...

    def job_ids(self) -> list[str]: ...


def of_plan(state: PlanState) -> dict[str, str]:
    """The records that never change."""
    graph, texts = state.graph, {}
    rest = state.plan.model_dump(mode="json", exclude_defaults=True, exclude={"steps"})
    texts["plan"] = encode([rest, " ".join(graph.needs), list(graph.handlers), graph.waits])
    for start in range(0, len(graph.steps), _PAGE):
        page = [
            [_written(step), list(graph.needs[step.step_id]), graph.followers[step.step_id]]
            for step in graph.steps[start : start + _PAGE]
        ]
        texts[f"steps:{start // _PAGE}"] = encode(page)
    return texts


def of_state(state: PlanState, job_ids: list[str]) -> dict[str, str]:
    texts = {HEAD: dumps([pack(getattr(state, name)) for name in _IN_THE_HEAD]), ORDER: dumps(job_ids)}
    for job in map(state.jobs.__getitem__, job_ids):
        # A step may be large, and each of its items has it. So a job says only how its own differs from the plan's.
        listed = state.graph_in(job.within).step(job.step.step_id) or _UNLISTED
        differing = () if job.step is listed else [name for name, value in job.step if value != getattr(listed, name)]
        changes = job.step.model_dump(mode="json", include=set(differing)) if differing else {}
        procedure = None
        if job.group and (text := job.group.graph.procedure):
            texts[procedure := f"procedure:{digest(text)}"] = text
        nothing: Any = None
        bare = replace(job, step=nothing, group=job.group and replace(job.group, graph=nothing))
        texts[JOB + job.id] = dumps([job.step.step_id, changes, procedure, pack(bare)])
    return texts


def touched_jobs(state: PlanState) -> list[str]:
    graph = state.graph
    return [job.id for job in state.jobs if not (step := graph.step(job.id)) or job != job_for(step, graph, PLAN)]


def state_from(source: Source, reach: int) -> PlanState:
    """No event has touched a step from position `reach` on."""
    rest, ids, handlers, waits = decode(source.get("plan") or "")
    plan = ExecutionPlan.model_validate(rest | {"steps": [_UNLISTED]})
    graph = _StoredGraph(source, ids.split(" "), plan.outputs)
    graph.handlers, graph.waits = set(handlers), waits
    head = dict(zip(_IN_THE_HEAD, map(unpack, json.loads(source.get(HEAD) or "")), strict=True))
    jobs = Jobs(own=_StoredJobs(source, graph, reach))
    return PlanState(plan=plan.model_copy(update={"steps": graph.steps}), graph=graph, jobs=jobs, **head)


def _written(step: Step) -> Json:
    return step.model_dump(mode="json", exclude_defaults=True)


class _Steps(Sequence[Step]):
    def __init__(self, count: int, read: Callable[[int], Step]) -> None:
        self._positions, self._read = range(count), cache(read)

    def __getitem__(self, at: Any) -> Any:
        return list(map(self._read, self._positions[at])) if type(at) is slice else self._read(self._positions[at])

    def __len__(self) -> int:
        return len(self._positions)

    def __eq__(self, other: object) -> bool:
        return list(self) == other


class _ByStep(Mapping[str, Any]):
    def __init__(self, positions: dict[str, int], read: Callable[[int], Any]) -> None:
        self._positions, self._read = positions, read

    def __getitem__(self, step_id: str) -> Any:
        return self._read(self._positions[step_id])

    def __contains__(self, step_id: object) -> bool:
        return step_id in self._positions

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)


class _StoredGraph(Graph):
    def __init__(self, source: Source, ids: list[str], outputs: Json) -> None:
        super().__init__((), outputs)
        page = cache(lambda number: decode(source.get(f"steps:{number}") or ""))

        def row(position: int) -> Json:
            return page(position // _PAGE)[position % _PAGE]

        self._positions = dict(zip(ids, range(len(ids)), strict=True))
        self.steps = _Steps(len(ids), lambda position: Step.model_validate(row(position)[0]))
        self.needs = _ByStep(self._positions, cache(lambda position: set(row(position)[1])))
        self.followers = _ByStep(self._positions, lambda position: row(position)[2])


class _StoredJobs(dict[str, Job]):
    """Loads a job on `[]`. `get` does not load, so `Jobs.changed` costs no read for a job that is new."""

    def __init__(self, source: Source, graph: Graph, reach: int) -> None:
        self._source, self._graph, self._reach = source, graph, reach

    def __missing__(self, job_id: str) -> Job:
        if not (job := self._read(job_id)):
            raise KeyError(job_id)
        self[job_id] = job
        return job

    def __contains__(self, job_id: Any) -> bool:
        return super().__contains__(job_id) or job_id in self._graph.needs or bool(self._source.get(JOB + job_id))

    def __iter__(self) -> Iterator[str]:
        names: Iterable[str] = (*self._graph.needs, *self._source.job_ids(), *super().__iter__())
        return iter(dict.fromkeys(names))

    def _read(self, job_id: str) -> Job | None:
        step = self._graph.step(job_id)
        if (step and self._graph.position(job_id) >= self._reach) or not (text := self._source.get(JOB + job_id)):
            return job_for(step, self._graph, PLAN) if step else None
        step_id, changes, procedure, packed = json.loads(text)
        job: Job = unpack(packed)
        around = self[job.within].group if job.within else None
        graph = around.graph if around else self._graph
        job.step = graph.step(step_id) or _UNLISTED
        if changes:
            parsed = Step.model_validate(changes | {"tool": changes.get("tool") or ""})
            job.step = job.step.model_copy(update={name: getattr(parsed, name) for name in changes})
        if job.group:
            own = graph_of_procedure(self._source.get(procedure)) if procedure else graph.of_group(job.step)
            job.group = replace(job.group, graph=own)
        return job
