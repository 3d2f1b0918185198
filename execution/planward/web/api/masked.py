"""Reports with what is sensitive hidden. Only their data is masked: ids, statuses and kinds are for programs."""

from typing import TypeVar

from planward.contracts.messages import StateChange, StateSnapshot, StepSnapshot
from planward.machine.masking import Mask

Report = TypeVar("Report", StateChange, StateSnapshot, StepSnapshot)

_DATA = ("output", "verified", "goal", "metadata")


def masked(report: Report, mask: Mask) -> Report:
    hidden = {name: mask(value) for name, value in report if name in _DATA}
    if report.error:
        hidden["error"] = report.error.model_copy(update={"message": mask(report.error.message)})
    if isinstance(report, StateSnapshot):
        hidden["steps"] = {step_id: masked(step, mask) for step_id, step in report.steps.items()}
    return report.model_copy(update=hidden)
