"""Reading and validating the plan files that `check`, `run` and `submit` are given."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from planward.cli.terminal import note, plain, with_progress
from planward.contracts.errors import PlanwardError, Problem
from planward.contracts.limits import Limits
from planward.contracts.plan import ExecutionPlan, with_tenant
from planward.contracts.soundness import parse_plan, unsound
from planward.loader import Document, read_documents
from planward.tools.preflight import preflight

if TYPE_CHECKING:
    from planward.tools.gate import Gate

_SLOW_TO_READ = 1_000_000
_MOST_BAD_PLANS = 100


def warn_if_no_config(path: Path | None) -> None:
    if path is None:
        note("There is no planward.yaml here to declare tools. Write one, or name a file with --config.", "yellow")


def read(file: str, limits: Limits, tenant: str | None = None, priority: str | None = None) -> list[Document]:
    with suppress(OSError):  # `read_documents` reports it
        if _SLOW_TO_READ < (size := Path(file).stat().st_size) <= limits.file_size:
            note(f"Reading {plain(file)} ({size / 1e6:.0f} MB).")
    documents = read_documents(file, "invalid_plan", limits)
    if len(documents) == 1 and isinstance(plans := documents[0].data, list) and any(map(_has_steps, plans)):
        documents = [Document(f"{documents[0].source}[{n}]", plan) for n, plan in enumerate(plans)]
    if not documents:
        raise PlanwardError("invalid_plan", f"{file} has no plan in it.")
    return [_with_options(document, tenant, priority) for document in documents]


def _with_options(document: Document, tenant: str | None, priority: str | None) -> Document:
    try:
        data = with_tenant(document.data, tenant)
    except PlanwardError as error:
        raise PlanwardError(error.code, plain(f"{document.source}: {error.message}")) from None
    return Document(document.source, data | {"priority": priority} if priority and isinstance(data, dict) else data)


def _has_steps(data: object) -> bool:
    return isinstance(data, dict) and "steps" in data


def validate(
    documents: list[Document], limits: Limits, gate: "Gate | None" = None, warn: bool = True
) -> list[tuple[Document, ExecutionPlan]]:
    """Every plan, or one error with the problems of all. With a gate, plans are checked against its tools."""

    def against_tools(plan: ExecutionPlan) -> list[Problem]:
        if gate is None:
            return []
        found = preflight(plan, gate.registry, datetime.now(UTC).date(), limits)
        for warning in found.warnings if warn else ():
            note(f"warning: {warning}", "yellow")
        senders = [one for one in gate.authorization.controls.principals.values() if one.submits]
        if plan.tenant and senders and not any(one.may_name(plan.tenant) for one in senders):
            return [Problem(("tenant",), f"No principal's tenants match {plan.tenant}."), *found.problems]
        return found.problems

    plans, complaints = [], []
    for document in with_progress(documents, "Checked"):
        try:
            plans.append((document, parse_plan(document.data, unsound, against_tools, limits=limits)))
        except PlanwardError as error:
            complaints.append("\n".join(plain(f"{document.source}: {line}") for line in error.message.split("\n")))
        if len(complaints) == _MOST_BAD_PLANS:
            complaints.append(f"The check has stopped at {_MOST_BAD_PLANS} bad plans.")
            break
    if complaints:
        raise PlanwardError("invalid_plan", "\n".join(complaints))
    return plans
