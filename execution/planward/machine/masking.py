"""Hiding the fields that a tool marks sensitive, in what people are shown."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, islice

from planward.contracts import callbacks
from planward.contracts.equality import without_private
from planward.contracts.errors import Location, PlanwardError, spell
from planward.contracts.files import is_a_handle
from planward.contracts.soundness import templates_of
from planward.contracts.values import Digest, Json, encode
from planward.machine.job import Job, item_of
from planward.machine.plan.graph import steps_named_in
from planward.machine.secret_inputs import Path, parts_at, secret_inputs
from planward.machine.state import PlanState

Values = Callable[[Digest | None], Json]

MASK = "•••"
_SHORTEST = 4  # a shorter value would match ordinary text


class Mask:
    """Hides the named fields at any depth, and the values that they have in `sources` wherever those turn up.

    It hides the secret in a callback's URL too.
    """

    def __init__(self, names: Collection[str] = (), sources: Iterable[Json] = ()) -> None:
        self._names = names
        self._inputs: Collection[Path] = ()
        found = {text for source in sources for text in self._secrets(source, False)} if names else set()
        self._texts = sorted((text for text in found if len(text) >= _SHORTEST), key=len, reverse=True)

    @classmethod
    def of(cls, state: PlanState, jobs: Iterable[Job], value: Values) -> "Mask":
        """For the plan's tools, with the values that these jobs have sent or received."""
        data = (name for job in jobs for name in (job.args, job.value, job.output, job.verified))
        return cls(sensitive_fields(state), map(value, data))

    @classmethod
    def of_plan(cls, state: PlanState, names: Collection[str], data: Iterable[Json]) -> "Mask":
        """For all of a plan's data. It also hides the inputs that feed a sensitive argument under another name."""
        paths, secrets = secret_inputs(state, names), list[Json]()
        _without(state.plan.inputs, paths, secrets)
        mask = cls(names, chain(data, [dict.fromkeys(islice(names, 1), secrets)]))
        mask._inputs = paths if state.accepted else [()]  # until then nobody knows where its inputs go
        return mask

    @classmethod
    def around(cls, state: PlanState, job: Job, value: Values) -> "Mask":
        return cls.of(state, [job, *_sources_of(state, job)], value)

    def __call__(self, data: Json) -> Json:
        if isinstance(data, dict):
            return {callbacks.hidden_in(key): MASK if key in self._names else self(item) for key, item in data.items()}
        if isinstance(data, list):
            return [self(item) for item in data]
        if isinstance(data, str):
            for text in self._texts:
                data = data.replace(text, MASK)
            return callbacks.hidden_in(data, MASK)
        return MASK if str(data) in self._texts else data

    def inputs(self, inputs: dict[str, Json]) -> Json:
        hidden = _without(inputs, self._inputs, [])
        return self(hidden if isinstance(hidden, dict) else dict.fromkeys(inputs, MASK))

    def _secrets(self, data: Json, inside: bool) -> Iterator[str]:
        if inside and is_a_handle(data):  # other files have its type and size too
            yield from (str(data["name"]), data["digest"])
        elif isinstance(data, dict):
            for key, item in data.items():
                yield from self._secrets(item, inside or key in self._names)
        elif isinstance(data, list):
            for item in data:
                yield from self._secrets(item, inside)
        elif inside and not isinstance(data, bool | None):
            yield str(data)


def sensitive_fields(state: PlanState) -> set[str]:
    return {name for spec in state.specs.values() for name in spec.sensitive}


def _without(data: Json, paths: Collection[Path], hidden: list[Json]) -> Json:
    """A copy that is masked at the paths. What was there is added to `hidden`."""
    if () in paths:
        hidden.append(data)
        return MASK
    if not paths or not isinstance(data, dict | list):
        return data
    below, copy = defaultdict(list), data.copy()
    for path in paths:
        for key in parts_at(data, path[0]):
            below[key].append(path[1:])
    for key, rest in below.items():
        copy[key] = _without(data[key], rest, hidden)
    return copy


def shown_args(state: PlanState, job: Job, value: Values) -> Json:
    """A call's arguments for its reviewer. What the plan itself wrote is never masked for its value alone, or a plan
    could hide an amount by giving a sensitive field the same."""
    if job.tool is None:
        return None
    borrowed = Mask.of(state, _sources_of(state, job), value)

    def show(args: Json, template: Json) -> Json:
        if isinstance(args, dict) and isinstance(template, dict):
            return {key: show(item, template.get(key)) for key, item in args.items()}
        if isinstance(args, list) and isinstance(template, list) and len(args) == len(template):
            return list(map(show, args, template))
        written = encode(template)
        is_passed_on = job.undoes or job.given or "${steps" in written or "${item" in written
        return borrowed(args) if is_passed_on or (job.within and "${inputs" in written) else args

    own = state.specs[job.tool].sensitive if job.tool in state.specs else ()
    return Mask(own)(show(value(job.args), job.wanted.args))


def shown_value(state: PlanState, job: Job, value: Values) -> Json:
    """What the tool's model has made of the arguments, if that differs. A validator may have copied a secret."""
    return Mask.around(state, job, value)(without_private(value(job.value))) if job.value else None


def unmask(amended: Json, shown: Json, original: Json) -> Json:
    """A reviewer cannot type what they cannot see, so what they leave masked keeps its value."""
    if MASK not in encode(amended):
        return amended
    if amended == shown:
        return original
    if isinstance(amended, dict) and isinstance(shown, dict):
        return {key: unmask(item, shown.get(key), original.get(key)) for key, item in amended.items()}
    if isinstance(amended, list) and isinstance(shown, list):
        # An item is known by what shows of it, since the list may have been reordered.
        places = [shown.index(item) if shown.count(item) == 1 else 0 if len(shown) == 1 else None for item in amended]
        if len(shown) > 1:  # of two that now look alike, one may be another item that was edited
            taken = Counter(places)
            places = [place if taken[place] == 1 else None for place in places]
        return [
            unmask(item, None, None) if place is None else unmask(item, shown[place], original[place])
            for item, place in zip(amended, places, strict=True)
        ]
    raise PlanwardError("invalid_action", f"It is unclear which value a {MASK} stands for. Write the value out.")


def changed_paths(before: Json, after: Json, sensitive: Collection[str], at: Location = ()) -> Iterator[str]:
    """Where two sets of arguments differ. A sensitive field is named, and nothing inside it is."""
    if encode(before, sort_keys=True) == encode(after, sort_keys=True):  # as text, since to Python `true` is 1
        return
    if at and at[-1] in sensitive:
        yield spell(at)
    elif isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            if key in before and key in after:
                yield from changed_paths(before[key], after[key], sensitive, (*at, key))
            else:
                yield spell((*at, key))
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for index, pair in enumerate(zip(before, after, strict=True)):
            yield from changed_paths(pair[0], pair[1], sensitive, (*at, index))
    else:
        yield spell(at)


def _sources_of(state: PlanState, job: Job) -> Iterator[Job]:
    """The jobs whose data may be in this one's arguments."""
    call = state.jobs[job.undoes or job.id]
    ahead, seen = [call, *state.above(call)], {job.id}
    while ahead:
        one = ahead.pop()
        earlier_calls = [item_of(one.led_by, index) for index in range(one.index or 0)] if one.given else []
        read = (state.step_named(name, one.within) for name in steps_named_in(templates_of(one.step)))
        for source in (one, *(state.jobs[name] for name in earlier_calls), *filter(None, read)):
            if source.id not in seen:
                seen.add(source.id)
                yield source
                if source is not one and source.step.compute:  # it may have renamed a sensitive field
                    ahead.append(source)
                elif source is not one and source.step.agent:  # its answer may quote its inputs and its calls
                    ahead.append(source)
                    yield from state.below(source)
                elif source is not one and (source.group or source.step.steps):  # and so may a group's outputs
                    yield from state.below(source)
