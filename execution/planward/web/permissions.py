"""Who may see and do what. The API and the console reach the service through here, on behalf of a viewer."""

from collections.abc import Callable
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Literal

from planward.contracts.errors import PlanwardError, Problem, quoted
from planward.contracts.messages import Escalation
from planward.contracts.plan import ExecutionPlan
from planward.contracts.soundness import parse_plan, unsound
from planward.contracts.values import Json, json_problems
from planward.machine.escalations import require_reason
from planward.machine.masking import Mask
from planward.machine.state import PlanState
from planward.machine.tool_spec import Listing, matches
from planward.service import Command, Group, ListedPlan, Page, Service, place_of
from planward.settings import Configuration
from planward.tools.preflight import Preflight
from planward.web.access import Viewer

Status = Literal[
    "escalated",
    "held",
    "queued",
    "running",
    "cancelling",
    "rolling_back",
    "success",
    "failed",
    "cancelled",
    "rolled_back",
]

NO_TOOL = "(none)"  # as a filter, it finds the cases that are about no call


def is_barred(state: PlanState, viewer: Viewer) -> bool:
    """Whether somebody else's hold keeps the viewer from letting the plan go on."""
    return state.held and state.held_by != viewer.name and not viewer.may("operate")


def require_unbarred(state: PlanState, viewer: Viewer) -> None:
    if is_barred(state, viewer):
        raise PlanwardError("forbidden", f"{state.held_by} has held this plan. An operator can let it go on.")


class GuardedService:
    """Checks the viewer's rights, then calls the service. To read a plan, `admit` it and use `unguarded`."""

    def __init__(self, service: Service, configuration: Configuration) -> None:
        self.unguarded, self._gate = service, configuration.gate
        self.limits = configuration.gate.limits()
        self._own_tools = configuration.gate.listings()

    def tools(self, viewer: Viewer) -> dict[str, Listing]:
        """By `name@version`. One who cannot see everything gets those that they may call."""
        return {
            pin: tool
            for pin, tool in sorted(self._catalog().items())
            if not pin.startswith("model:")
            if viewer.may("see") or tool.principals is None or viewer.principal in tool.principals
        }

    def check(self, viewer: Viewer, data: Json) -> tuple[ExecutionPlan, Preflight]:
        """Raises `invalid_plan` with every problem, or `denied` if one is a tool that the viewer may not call."""
        viewer.require("submit")
        found = Preflight()

        def against_tools(plan: ExecutionPlan) -> list[Problem]:
            nonlocal found
            if catalog := self._catalog():  # before any worker has started, that is left to the first
                found = self._gate.inspect(plan, viewer.principal, datetime.now(UTC).date(), lambda: catalog)
            return [*found.denials, *found.problems]

        try:
            return parse_plan(data, unsound, against_tools, limits=self.limits), found
        except PlanwardError as error:
            raise PlanwardError("denied" if found.denials else error.code, error.message, error.problems) from None

    def submit(self, viewer: Viewer, data: Json, trace: str | None = None) -> tuple[str, bool]:
        """The plan's id, and whether it is new."""
        try:
            plan, _ = self.check(viewer, data)
        except PlanwardError as error:
            # A repeat is answered as one, whatever has become of its tools.
            if error.code not in ("invalid_plan", "denied") or not self._has_own(viewer, data):
                raise
            plan = parse_plan(data, unsound, limits=self.limits)
        return self.unguarded.submit_checked(plan, viewer.signer if viewer.identity else None, trace, viewer.identity)

    def plans(self, viewer: Viewer, limit: int, after: str | None, status: str | None = None) -> Page[ListedPlan]:
        owner = None if viewer.may("see") else viewer.principal
        return self.unguarded.plans(limit, after, status, owner)

    def admit(self, viewer: Viewer, plan_id: str) -> bool:
        """Whether the plan is the viewer's own. One that they may not see does not exist for them."""
        own = self._owns(viewer, plan_id)
        if not (own or viewer.may("see")):
            raise PlanwardError("not_found", f"There is no plan {quoted(plan_id, 210)}.")
        return own

    def require_control(self, viewer: Viewer, plan_id: str) -> None:
        if not self.admit(viewer, plan_id):
            viewer.require("operate")

    def mask_for(self, viewer: Viewer, plan_id: str) -> Mask:
        """A plan's sender gets its data whole, as on a results queue. Others do not see what is sensitive."""
        if self.admit(viewer, plan_id):
            return Mask()
        return self.unguarded.mask(plan_id, self.sensitive())

    def sensitive(self) -> set[str]:
        """The fields that any tool marks."""
        return {name for tool in self._catalog().values() for name in tool.spec.sensitive}

    def steer(
        self,
        viewer: Viewer,
        plan_id: str,
        command: Command,
        note: str | None = None,
        check: Callable[[PlanState], None] = lambda state: None,
    ) -> None:
        """`check` may refuse the very state that the command would act on."""
        self.require_control(viewer, plan_id)
        if problems := list(json_problems({"note": note})):
            raise PlanwardError.listing("invalid_input", problems)

        def permit(state: PlanState) -> None:
            if command != "hold":
                require_unbarred(state, viewer)
            check(state)

        self.unguarded.steer(plan_id, command, by=viewer.name, note=note, check=permit)

    def signal(self, viewer: Viewer, plan_id: str, name: str, data: Json) -> None:
        self.require_control(viewer, plan_id)
        self.unguarded.signal(plan_id, name, data)

    def erase(self, viewer: Viewer, plan_id: str, note: str | None = None) -> None:
        self.admit(viewer, plan_id)
        viewer.require("operate")
        self.unguarded.erase(plan_id, by=viewer.name, note=note)

    def groups(self, viewer: Viewer, tool: str | None = None, reason: str | None = None) -> dict[Group, int]:
        """The open cases that the viewer may see, counted. `tool` is a name or a glob."""
        if reason:
            require_reason(reason)
        return {
            group: count
            for group, count in self.unguarded.escalation_groups().items()
            if viewer.may("see") or group.principal == viewer.principal
            if (not tool or fnmatchcase(group.tool or NO_TOOL, tool)) and (not reason or group.reason == reason)
        }

    def cases_of(self, viewer: Viewer, plan_id: str) -> list[Escalation]:
        self.admit(viewer, plan_id)
        return sorted(self.unguarded.escalations(plan_id), key=place_of)

    def case(self, viewer: Viewer, escalation_id: str) -> tuple[Escalation, bool]:
        """A case, and whether it is open."""
        found = self.unguarded.escalations_by_id([escalation_id])
        if not found or not (viewer.may("see") or found[0].principal == viewer.principal):
            raise PlanwardError("not_found", f"There is no escalation {quoted(escalation_id)}.")
        return found[0], self.unguarded.is_open(escalation_id)

    def amendment_problems(self, case: Escalation, args: Json) -> list[Problem]:
        return self.unguarded.amendment_problems(case, args, self._gate.registry, self._catalog())

    def resolve(self, viewer: Viewer, escalation_id: str, action: str, **details: Json) -> None:
        """`details` are `args`, `output`, `answer` and `note`."""
        viewer.require("review")
        case, _ = self.case(viewer, escalation_id)
        if details.get("args") is not None and (problems := self.amendment_problems(case, details["args"])):
            raise PlanwardError.listing("invalid_input", problems)
        self.unguarded.resolve(escalation_id, action, by=viewer.name, **details)

    def stop_switches(self, viewer: Viewer) -> dict[str, Json]:
        viewer.require("see")
        return self.unguarded.stop_switches()

    def stopped_for(self, viewer: Viewer) -> dict[str, Json]:
        """The stop switches. One who cannot see everything gets only the patterns that stop their own tools."""
        stopped = self.unguarded.stop_switches()
        if viewer.may("see") or not stopped:
            return stopped
        pins = self.tools(viewer)
        return {pattern: None for pattern in stopped if any(matches(pin, pattern) for pin in pins)}

    def hold_tools(self, viewer: Viewer, pattern: str, note: str | None = None) -> None:
        viewer.require("operate")
        self.unguarded.require_a_tool(pattern)
        self.unguarded.hold_tools(pattern, by=viewer.name, note=note)

    def resume_tools(self, viewer: Viewer, pattern: str, note: str | None = None) -> None:
        viewer.require("operate")
        self.unguarded.resume_tools(pattern, by=viewer.name, note=note)

    def metrics(self, viewer: Viewer) -> bytes:
        viewer.require("see")
        return self.unguarded.metrics()

    def _catalog(self) -> dict[str, Listing]:
        return self._own_tools | self.unguarded.catalog()

    def _owns(self, viewer: Viewer, plan_id: str) -> bool:
        return viewer.may("submit") and self.unguarded.is_from(plan_id, viewer.principal)

    def _has_own(self, viewer: Viewer, data: Json) -> bool:
        """Whether the viewer has a plan with this one's id."""
        plan_id = data.get("plan_id") if isinstance(data, dict) else None
        if not isinstance(plan_id, str | int) or any(json_problems(plan_id)):
            return False
        return self._owns(viewer, str(plan_id))
