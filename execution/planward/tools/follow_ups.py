"""The arguments of a lookup, a verification or an undo, which are filled in from those of the call that it is about.

A follow-up gets the values that the call's model made. If its own model has the same validator, say one that turns
euros into cents, that would be applied to its own result, and a lookup would miss the write. Such an argument is passed
as the plan gave it, and then held to the call's value.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress

from planward.contracts.equality import plain, without_generated
from planward.contracts.errors import Location
from planward.contracts.references import BadReference, Reference, Scope, references_in, resolve, texts_in
from planward.contracts.values import Json
from planward.machine.ports import Arguments, Refusal

Read = Callable[[Json], Arguments]

_REFUSED = object()


def fill(template: Json, scope: Scope, subject: Arguments, read_subject: Read, read: Read) -> tuple[Json, Json]:
    """What to give the follow-up's tool, and the value that its reading must have, if any."""
    texts, seen = dict(texts_in(template)), {**scope, "args": subject.value}
    filled, wanted = resolve(template, seen), {at: resolve(text, seen) for at, text in texts.items()}
    given = {}  # the same texts, filled with what the plan gave. One that reads a default is missing.
    for at, text in texts.items():
        with suppress(BadReference):
            given[at] = resolve(text, {**scope, "args": subject.given})

    def is_shared(at: Location) -> bool:
        if at in given:
            trials = (given, {at: given[at]}) if given[at] != plain(wanted[at]) else ()
            return any(_made_of(read, _with(filled, one), at) == plain(without_generated(wanted[at])) for one in trials)
        # The plan gave nothing to try. See if the two models would do the same to the default.
        results = [_made_of(read, _with(filled, one), at) for one in (given, {})]
        sources = (ref.path[1:] for ref in references_in(texts[at]) if ref.path[0] == "args")
        twice = (_made_of(read_subject, _with(subject.given, {source: wanted[at]}), source) for source in sources)
        return any(made is not _REFUSED and made in results for made in twice)

    shared = list(filter(is_shared, texts))
    args = _with(filled, {at: given[at] for at in shared if at in given})
    return args, _with(read(args).value, {at: wanted[at] for at in shared}) if shared else None


def _made_of(read: Read, args: Json, at: Location) -> object:
    with suppress(Refusal, BadReference):
        return plain(without_generated(Reference(at).read(read(args).value)))
    return _REFUSED


def _with(data: Json, changes: Mapping[Location, Json]) -> Json:
    """A plain copy, with other values at these places. A place that a validator has done away with is passed over."""
    data = plain(data)
    for (*parents, last), value in changes.items():
        with suppress(LookupError, TypeError):
            place = data
            for part in parents:
                place = place.setdefault(part, {}) if isinstance(place, dict) else place[part]
            place[last] = plain(value)
    return data
