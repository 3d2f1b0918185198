"""The record: how plans are searched for and listed, and what people have decided about them."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any, ClassVar, Literal, Self, TypeAlias, get_args

from pydantic import BaseModel, ConfigDict, Field

from planward.contracts.commands import require_tenant
from planward.contracts.durations import parse_duration
from planward.contracts.errors import PlanwardError, did_you_mean, quoted
from planward.contracts.values import Json, encode, json_problems, parse_json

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
When: TypeAlias = datetime | date | timedelta | str


class _Entry(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class PlanSummary(_Entry):
    """A plan in a list."""

    plan_id: str
    status: str
    submitted_at: datetime
    tenant: str | None = None
    goal: str | None = None
    correlation_id: str | None = None
    metadata: dict[str, Json] = {}
    warnings: list[str] = Field(default=[], description="What its status leaves unsaid, such as writes that stand.")


class Decision(_Entry):
    """What a person decided: an escalation's action, or `hold`, `resume`, `cancel` or `rollback`."""

    DATA: ClassVar = ("note", "args", "output", "answer")

    by: str
    action: str
    timestamp: datetime
    step_id: str | None = None
    escalation_id: str | None = None
    undo: bool = Field(default=False, description="It is about the step's undo.")
    note: str | None = None
    args: Json = None
    output: Json = None
    answer: Json = None
    changed: list[str] = Field(default=[], description="The paths in `args` that were changed, masked ones too.")

    def without_data(self) -> Self:
        """What an erasure keeps."""
        return self.model_copy(update=dict.fromkeys(self.DATA) | {"changed": []})


class Erasure(_Entry):
    """What an erasure has done."""

    erased: list[str] = Field(description="The plans' ids.")
    refused: dict[str, str] = Field(description="The plans that still have their data, and why.")
    dead_letters: list[str] = Field(description="The ids of those that were emptied.")


@dataclass(frozen=True)
class PlanFilter:
    """A plan must meet all that is given. `of` makes one from what a person gave.

    `metadata` has each value `as_text`. A plan was submitted at `since` or later, and before `until`.
    """

    status: str | None = None
    correlation_id: str | None = None
    tenant: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    since: datetime | None = None
    until: datetime | None = None
    text: str | None = None
    principal: str | None = None  # whose plans

    @classmethod
    def of(
        cls,
        *,
        status: str | None = None,
        correlation_id: str | int | None = None,
        tenant: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        since: When | None = None,
        until: When | None = None,
        text: str | None = None,
        zone: tzinfo | None = None,
    ) -> Self:
        """`zone` is that of a date or time that names none. By default it is this machine's."""
        if status is not None and status not in get_args(Status):
            raise _bad(f"There is no status {quoted(status)}.{did_you_mean(str(status), get_args(Status))}")
        require_tenant(tenant)
        if isinstance(correlation_id, int):  # as a plan may write it
            correlation_id = as_text(correlation_id)
        for name, given in (("correlation_id", correlation_id), ("text", text)):
            # A blank may be a variable that was not set, and `erase` must not take that for "any".
            if given is not None and not (isinstance(given, str) and given.strip()):
                raise _bad(f"{name} is blank, or is not text. Leave it out to match any plan.")
        if not isinstance(metadata, Mapping | None):
            raise _bad('metadata is an object, such as {"customer": "anna@example.com"}.')
        pairs = dict(metadata or {})
        if problems := list(json_problems({"correlation_id": correlation_id, "text": text, "metadata": pairs})):
            raise PlanwardError.listing("invalid_input", problems)
        start, end = _moment("since", since, zone), _moment("until", until, zone)
        if start and end and start > end:
            raise _bad("since is later than until, so no plan could match.")
        texts = {key: as_text(value) for key, value in pairs.items()}
        return cls(status, correlation_id, tenant, texts, start, end, text and text.strip())

    @property
    def is_empty(self) -> bool:
        return self == PlanFilter(principal=self.principal)

    def matches(self, plan: PlanSummary, principal: str | None = None) -> bool:
        """`principal` is the plan's."""
        return (
            self.status in (None, plan.status)
            and self.correlation_id in (None, plan.correlation_id)
            and self.tenant in (None, plan.tenant)
            and self.principal in (None, principal)
            and self.spans(plan.submitted_at)
            and all(key in plan.metadata and as_text(plan.metadata[key]) == v for key, v in self.metadata.items())
            and (self.text is None or any(caseless(self.text) in text for text in searched_in(plan)))
        )

    def spans(self, at: datetime) -> bool:
        return (self.since is None or self.since <= at) and (self.until is None or at < self.until)


def erasing(plan_id: str | None, **filters: Any) -> PlanFilter:
    """The filter of an erasure, which takes either a plan or filters."""
    if (wanted := PlanFilter.of(**filters)).is_empty and plan_id is None:
        raise _bad("Name a plan, or give a filter. An empty one would erase every plan.")
    if not wanted.is_empty and plan_id is not None:
        raise _bad("Name a plan or give filters, but not both.")
    return wanted


def metadata_in(words: Iterable[str] = (), query: Iterable[tuple[str, str]] = ()) -> dict[str, Json]:
    """From words that are `KEY=VALUE` or JSON objects, and from a URL's `metadata.KEY` parameters."""
    pairs = [(name.removeprefix("metadata."), value) for name, value in query if name.startswith("metadata.")]
    for word in words:
        key, sign, value = word.partition("=")
        with suppress(ValueError):
            if isinstance(data := parse_json(word), dict):
                pairs += data.items()
                continue
        if not sign:
            raise _bad(f"Write metadata as KEY=VALUE or as a JSON object. {quoted(word)} is neither.")
        pairs.append((key, value))
    found = dict(pairs)
    for key, value in pairs:
        if found[key] != value:
            raise _bad(f"The metadata key {quoted(key)} is given two values, so no plan could match.")
    return found


def as_text(value: Json) -> str:
    """A metadata value as it is compared, so that `42` and `true` can be asked for in a URL or a command."""
    return value if isinstance(value, str) else encode(value, sort_keys=True)


def caseless(text: str) -> str:
    """The same for both cases and for either way to write an accent. Turkish's four i's count as one."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", text.casefold().replace("i\u0307", "i").replace("\u0131", "i"))


def searched_in(plan: PlanSummary) -> Iterator[str]:
    """The texts that a filter's `text` may be part of, `caseless`."""
    return map(caseless, _leaves([plan.plan_id, plan.goal, plan.correlation_id, plan.metadata]))


def _leaves(value: Json) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None:
        yield as_text(value)


def _moment(name: str, given: When | None, zone: tzinfo | None) -> datetime | None:
    if given is None:
        return None
    with suppress(ValueError, OverflowError, OSError):
        when = _parsed(given.strip()) if isinstance(given, str) else given
        if isinstance(when, timedelta):
            return datetime.now(UTC) - parse_duration(when)
        if isinstance(when, date):
            if not isinstance(when, datetime):  # "until 31 March" includes that day
                when = datetime.combine(when + timedelta(days=name == "until"), time())
            return when.replace(tzinfo=when.tzinfo or zone).astimezone(UTC)
    examples = "a date (2031-03-01), a time (2031-03-01T09:30Z) or how long ago (90d)"
    raise _bad(f"{name} cannot be {quoted(given)}. Give {examples}.")


def _parsed(text: str) -> date | timedelta:
    for parse in (date.fromisoformat, datetime.fromisoformat):
        with suppress(ValueError):
            return parse(text)
    if not text[-1:].isalpha():  # 2031 is more likely a year than that many seconds
        raise ValueError
    return parse_duration(text)


def _bad(message: str) -> PlanwardError:
    return PlanwardError("invalid_input", message)
