"""Hiding the fields that a tool marks sensitive, in what people are shown."""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain

from planward.contracts.values import Digest, Json
from planward.machine.state import Job, PlanState

MASK = "•••"
_SHORTEST = 4  # a shorter value would match ordinary text


class Mask:
    """Hides the named fields at any depth, and their values wherever else they turn up."""

    def __init__(self, names: Collection[str] = (), sources: Iterable[Json] = ()) -> None:
        self._names = names
        found = {text for source in sources for text in self._secrets(source, False)} if names else set()
        self._texts = sorted((text for text in found if len(text) >= _SHORTEST), key=len, reverse=True)

    @classmethod
    def of(cls, state: PlanState, jobs: Iterable[Job], value: Callable[[Digest | None], Json]) -> "Mask":
        """For the plan's tools, with the values that these jobs have sent or received."""
        names = {name for facts in state.facts.values() for name in facts.sensitive}
        sources = (value(data) for job in jobs for data in (job.args, job.output, job.verified))
        return cls(names, chain([state.plan.inputs], sources))

    def __call__(self, data: Json) -> Json:
        if isinstance(data, dict):
            return {key: MASK if key in self._names else self(item) for key, item in data.items()}
        if isinstance(data, list):
            return [self(item) for item in data]
        if isinstance(data, str):
            for text in self._texts:
                data = data.replace(text, MASK)
            return data
        return MASK if str(data) in self._texts else data

    def restore(self, amended: Json, original: Json) -> Json:
        """A reviewer cannot type what they cannot see, so whatever they leave masked keeps its value."""
        if isinstance(amended, dict) and isinstance(original, dict):
            return {key: self.restore(item, original.get(key)) for key, item in amended.items()}
        if isinstance(amended, list) and isinstance(original, list) and len(amended) == len(original):
            return list(map(self.restore, amended, original))
        if original is not None and (amended == MASK or amended == self(original)):
            return original
        return amended

    def _secrets(self, data: Json, inside: bool) -> Iterator[str]:
        if isinstance(data, dict):
            for key, item in data.items():
                yield from self._secrets(item, inside or key in self._names)
        elif isinstance(data, list):
            for item in data:
                yield from self._secrets(item, inside)
        elif inside and not isinstance(data, bool | None):
            yield str(data)
