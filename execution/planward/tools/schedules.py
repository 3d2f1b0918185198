"""Schedules as the configuration declares them, and the plans that they submit."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Annotated, Literal

from pydantic import AfterValidator

from planward.contracts.controls import Controls, fingerprint
from planward.contracts.cron import Timing, checked_cron, checked_zone
from planward.contracts.durations import Duration
from planward.contracts.errors import PlanwardError, Problem, did_you_mean, quoted
from planward.contracts.files import DIGEST
from planward.contracts.options import Label, Options
from planward.contracts.plan import ExecutionPlan, Tenant, with_tenant
from planward.contracts.soundness import parse_plan, unsound
from planward.contracts.values import Json, digest
from planward.machine.projections import spell_time
from planward.machine.schedules import Definition
from planward.tools.gate import Gate
from planward.tools.preflight import calls_in
from planward.tools.templates import ConfigPath

_TIME = "scheduled_at"
_ON_TIME = 5.0  # seconds that any run may be late, or `catch_up: 0` would miss them all


@dataclass(frozen=True)
class Schedule:
    definition: Definition
    plan: ExecutionPlan
    signer: str | None

    def plan_at(self, time: float) -> ExecutionPlan:
        return self.plan.model_copy(update={"inputs": self.plan.inputs | {_TIME: spell_time(time)}})


class ScheduleEntry(Options):
    """An entry under `schedules:`."""

    cron: Annotated[str, AfterValidator(checked_cron)]
    timezone: Annotated[str, AfterValidator(checked_zone)] = "UTC"
    plan: ConfigPath
    inputs: dict[str, Json] = {}
    principal: Label | None = None
    tenant: Tenant | None = None
    overlap: Literal["skip", "allow"] = "skip"
    catch_up: Duration = timedelta(hours=1)

    def schedule(self, documents: list[Json], gate: Gate) -> Schedule:
        if len(documents) != 1:
            raise PlanwardError("invalid_config", f"{self.plan} has {len(documents)} plans, and a schedule runs one.")

        def against_tools(plan: ExecutionPlan) -> list[Problem]:
            found = gate.inspect(plan, self.principal, date.min, dict)  # a tool's sunset must not stop the workers
            # The operator reads this, and may be told of any tool.
            typos = {
                at: gate.registry.not_found(call.tool)
                for at, call in calls_in(plan)
                if not gate.registry.find(call.tool)
            }
            return [
                *(Problem(one.location, typos.get(one.location, one.message)) for one in found.denials),
                *found.problems,
            ]

        try:
            data = with_tenant(self._with_inputs(documents[0]), self.tenant)
            plan = parse_plan(data, _for_one_run, unsound, against_tools, limits=gate.limits())
        except PlanwardError as error:
            problems = error.problems or [Problem((), error.message)]
            raise PlanwardError.listing("invalid_config", problems, str(self.plan)) from None
        principal = gate.authorization.controls.principals.get(self.principal or "")
        definition = Definition(
            timing=Timing(self.cron, self.timezone),
            file=self.plan.name,
            content=digest(plan.content()),
            principal=self.principal,
            overlap=self.overlap,
            catch_up=max(self.catch_up.total_seconds(), _ON_TIME),
            tenant=plan.tenant,
            files=tuple(DIGEST.findall(str(plan.content()))),
        )
        return Schedule(definition, plan, fingerprint(principal.token[0].get_secret_value()) if principal else None)

    def _with_inputs(self, data: Json) -> Json:
        if not isinstance(data, dict) or not isinstance(own := data.get("inputs") or {}, dict):
            return data  # for `parse_plan` to refuse
        return data | {"inputs": own | self.inputs | {_TIME: spell_time(0)}}

    def problems(self, name: str, controls: Controls) -> Iterator[Problem]:
        principals = controls.principals
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name):
            yield Problem((), "A name has up to 100 letters, digits, _, - and ., and starts with a letter or a digit.")
        if _TIME in self.inputs:
            yield Problem(("inputs", _TIME), "Each run is given its own. Remove it.")
        if self.principal is None:
            if principals:
                yield Problem(("principal",), "There are principals, so name the one that submits its plans.")
        elif self.principal not in principals:
            hint = did_you_mean(self.principal, principals)
            yield Problem(("principal",), f"There is no principal {quoted(self.principal)}.{hint}")
        elif not principals[self.principal].submits:
            yield Problem(("principal",), f"{self.principal} has no role that submits plans.")


def _for_one_run(plan: ExecutionPlan) -> Iterator[Problem]:
    if plan.plan_id:
        yield Problem(("plan_id",), "A run's id is the schedule's name and the time. Remove this one.")
    if plan.continues:
        yield Problem(("continues",), "A plan can be continued only once, so a schedule cannot do that.")
    if isinstance(plan.deadline, datetime):
        yield Problem(("deadline",), "Every run after that time would fail. Give a duration, like 2h.")
