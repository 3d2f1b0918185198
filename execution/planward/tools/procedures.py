"""Procedures: groups that the operator has named. To all but the machine one is a tool, with a name and a schema."""

import json
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NoReturn

from pydantic import ValidationError

from planward.contracts.errors import PlanwardError, Problem
from planward.contracts.options import Label, Options, problems_in
from planward.contracts.plan import Procedure, Step, all_steps
from planward.contracts.references import references_in
from planward.contracts.soundness import templates_of, unsound_procedure
from planward.contracts.values import Json, json_problems
from planward.tools.declaration import Tool
from planward.tools.schemas import Schema, schema_for
from planward.tools.templates import ConfigPath

# Of a `tools:` entry. The other keywords are about calls, and a procedure's steps make those.
KEYWORDS = frozenset({"approval_timeout", "deprecated", "max_wait", "same_if", "sensitive"})


class ProcedureTool(Tool):
    def __init__(
        self,
        name: str,
        body: Procedure,
        input: dict[str, Json] | None = None,
        version: str = "1",
        description: str = "",
    ) -> None:
        super().__init__(
            name, _never_called, input=input or _inputs_read_by(body), version=version, description=description
        )
        self.body = body

    @property
    def text(self) -> str:
        return self.body.model_dump_json(exclude_defaults=True)

    def tools_called(self) -> Iterator[str]:
        for _, step in all_steps(self.body.steps):
            yield from tools_of(step)

    def only_reads(self, find: Callable[[str], Tool], reads: Callable[[str], bool], via: tuple[str, ...] = ()) -> bool:
        """Raises ValueError if it calls itself."""
        if (pin := f"{self.name}@{self.version}") in via:
            raise ValueError(f"It calls itself: {', '.join((*via[via.index(pin) :], pin))}.")
        each = [
            tool.only_reads(find, reads, (*via, pin)) if isinstance(tool := find(name), ProcedureTool) else reads(name)
            for name in dict.fromkeys(self.tools_called())
        ]
        return all(each)


class ProcedureFile(Options):
    """An entry under `procedures:`."""

    file: ConfigPath
    input: dict[str, Json] | None = None
    version: Label = "1"
    description: str = ""

    def tool(self, name: str, documents: list[Json]) -> ProcedureTool:
        if len(documents) != 1:
            raise PlanwardError(
                "invalid_config", f"{self.file} has {len(documents)} documents, and a procedure is one."
            )
        try:
            if not (problems := list(json_problems(documents[0]))):
                problems = list(unsound_procedure(body := Procedure.model_validate(documents[0])))
        except ValidationError as error:
            problems = problems_in(error)
        if problems:
            raise PlanwardError.listing("invalid_config", problems, str(self.file))
        return ProcedureTool(name, body, self.input, self.version, self.description)


def tools_of(step: Step) -> list[str]:
    own = [step.tool] if step.tool else step.agent.allowed_actions if step.agent else []
    return [*own, step.fallback.tool] if step.fallback else list(own)


def misplaced(tool: ProcedureTool, given: set[str]) -> Iterator[Problem]:
    for name in sorted(given - KEYWORDS):
        yield Problem((name,), f"{tool.name} is a procedure. Give {name} to the tools that it calls.")


@lru_cache(maxsize=256)
def pinned_input(schema: str) -> Schema:
    return schema_for(json.loads(schema), "procedure", is_input=True)


def _inputs_read_by(body: Procedure) -> dict[str, Json]:
    templates = [body.outputs, *([templates_of(step), step.outputs] for _, step in all_steps(body.steps))]
    paths = [reference.path[1:2] for reference in references_in(templates) if reference.path[0] == "inputs"]
    return {"properties": {str(path[0]): {} for path in paths if path}, "additionalProperties": () in paths}


def _never_called(*_: object) -> NoReturn:
    raise PlanwardError("invalid_input", "A procedure has no call of its own. Run it in a plan.")
