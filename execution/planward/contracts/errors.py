"""The errors that Planward raises, and those that a tool raises to say that nothing happened."""

import difflib
import json
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import ClassVar

Location = tuple[str | int, ...]


@dataclass(frozen=True)
class Problem:
    """One thing wrong with a plan or a configuration, and where."""

    location: Location
    message: str

    @property
    def path(self) -> str:
        return spell(self.location)

    def under(self, *parents: str | int) -> "Problem":
        return Problem((*parents, *self.location), self.message)

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.location else self.message


class PlanwardError(Exception):
    """Planward could not do what was asked. `code` is stable; the message is for people.

    A submission that may have been stored all the same has the `plan_id` to send it again with.
    """

    def __init__(self, code: str, message: str, problems: Sequence[Problem] = (), plan_id: str | None = None) -> None:
        super().__init__(code, message, problems, plan_id)
        self.code, self.message, self.problems, self.plan_id = code, message, list(problems), plan_id

    def __str__(self) -> str:
        return self.message

    @classmethod
    def listing(cls, code: str, problems: Sequence[Problem], source: str | None = None) -> "PlanwardError":
        prefix = f"{source}: " if source else ""
        return cls(code, "\n".join(f"{prefix}{problem}" for problem in problems), problems)


class NoEffect(Exception):
    """A call failed and certainly changed nothing. Any other exception leaves its outcome unknown."""

    kind: ClassVar[str]


class Unavailable(NoEffect):
    """The service did not take the call. It is retried, no sooner than `retry_after` (seconds or a timedelta)."""

    kind = "unavailable"

    def __init__(self, message: str = "", *, retry_after: float | timedelta | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after.total_seconds() if isinstance(retry_after, timedelta) else retry_after


class InvalidArgs(NoEffect):
    """The arguments are wrong. The step fails."""

    kind = "invalid_args"


class Rejected(NoEffect):
    """The service refused for a business reason. The step fails."""

    kind = "rejected"


class NotFound(NoEffect):
    """What the call names does not exist. The step fails."""

    kind = "not_found"


class Unauthorized(NoEffect):
    """The tool's credentials were refused. The step escalates with no retry."""

    kind = "unauthorized"


class NeedsApproval(NoEffect):
    """A person is asked, with this message. If they approve, the tool is called again with `ctx.approved`."""

    kind = "needs_approval"


class NeedsAnswer(NoEffect):
    """A person is asked this question, and the tool is called again with `ctx.answer`."""

    kind = "needs_answer"


class Interrupted(NoEffect):
    """A model's reply is dropped in mid-stream, because its plan is held or stopped."""

    kind = "unsent"


def spell(location: Location) -> str:
    """Write a location as `steps[2].args["first name"]`."""
    parts = (
        f".{part}" if isinstance(part, str) and re.fullmatch(r"[\w-]+", part) else f"[{quoted(part)}]"
        for part in location
    )
    return "".join(parts).removeprefix(".")


def location_of(path: str) -> Location:
    """The reverse of `spell`. A part that `quoted` has cut short stays so."""
    parts = re.findall(r'([\w-]+)|\[(\d+|"(?:[^"\\]|\\.)*")\]|\["(.*?)\\?…\]', path)
    return tuple(word or (json.loads(whole) if whole else f"{cut}…") for word, whole, cut in parts)


def quoted(value: object, limit: int = 80) -> str:
    """Show a user's value in a message, escaped and short."""
    text = json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace").decode()
    return text if len(text) <= limit else f"{text[:limit]}…"


def known_as(word: object, words: Mapping[str, str], known: Container[str]) -> str:
    """As `did_you_mean`, for the word of another format. `words` has, for each of ours, others' with spaces between."""
    plain = re.sub(r"[-_ ]", "", str(word)[:100]).lower()
    ours = (own for own, others in words.items() if own in known and plain in (own.replace("_", ""), *others.split()))
    return next((f" Did you mean {quoted(own)}?" for own in ours), "")


def did_you_mean(word: object, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence to append to a message, or nothing when no name is close."""
    close = difflib.get_close_matches(str(word)[:100], list(known), n=1, cutoff=cutoff)
    return f" Did you mean {quoted(close[0])}?" if close else ""
