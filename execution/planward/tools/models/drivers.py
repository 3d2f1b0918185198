"""What the authors of model drivers write against."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool

from planward.contracts.durations import PositiveDuration
from planward.contracts.options import Options, Positive
from planward.contracts.plan import Retry, RetryOption

_Characters = Annotated[Positive, Field(ge=50)]


@dataclass(frozen=True, kw_only=True)
class ModelRequest:
    messages: list[dict[str, Any]]
    """Each has a `role` and its `content`, which is text. The roles are `system`, `user`, `assistant` and `tool`.

    An assistant's may have `calls`, as in a ModelReply, and each of those has a `tool` message with its `call_id`.
    """
    tools: list[dict[str, Any]]
    """Each has a `name`, a `description`, and `parameters` as a JSON Schema. There may be none."""
    timeout: float
    """Seconds for the whole reply."""
    on_chunk: Callable[[str], None]
    """To call for each streamed chunk, with its text or "". Let whatever it raises through, and close the stream."""


@dataclass(frozen=True, kw_only=True)
class ModelReply:
    text: str = ""
    calls: list[dict[str, str]] = field(default_factory=list)
    """Each has an `id`, a `name`, and its `arguments` as the text that the model wrote, unparsed and unrepaired.

    Further text fields are kept, and come back with the call in later requests.
    """
    stop: Literal["done", "cut_off", "blocked"] = "done"
    tokens: int | None = None
    """Read and written together, if the provider says."""


class ModelDriver(Options):
    """One model and how to ask it. Register a subclass under the entry point group `planward.models`."""

    driver: str
    retry: RetryOption = Retry()
    timeout: PositiveDuration = timedelta(minutes=2)
    rate_limit: str | None = None
    concurrency: Positive | None = None
    native_tools: StrictBool = True
    input_chars: _Characters = 1200
    skill_chars: _Characters = 12_000
    observation_chars: _Characters = 600
    session_chars: _Characters = 12_000

    def ask(self, request: ModelRequest) -> ModelReply:
        """Make one request, with no retry. Raise what a tool would: Unavailable, Unauthorized, InvalidArgs…"""
        raise NotImplementedError
