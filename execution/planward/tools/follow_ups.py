"""The arguments of a lookup, a verification or an undo, which are filled in from those of the call that it is about.

A follow-up gets the values that the call's model made. If its own model has the same validator, say one that turns
euros into cents, that would be applied to its own result, and a lookup would miss the write. Such an argument is passed
as the plan gave it, and then held to the call's value. A validator that only the follow-up has must still be applied.
Trial readings tell the two apart, and where they cannot, the follow-up is refused.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from planward.contracts.equality import Fields, are_equal, plain, without_generated
from planward.contracts.errors import Location, spell
from planward.contracts.references import BadReference, Reference, Scope, references_in, resolve, texts_in
from planward.contracts.values import Json
from planward.machine.ports import Arguments, Refusal

_UNKNOWN = object()  # the result of a trial that was refused, or that has no such field


class Model(NamedTuple):
    read: Callable[[Json], Arguments]
    validators: frozenset[object]

    def value(self, args: Json) -> Json:
        with suppress(Refusal):
            return self.read(args).value
        return _UNKNOWN

    def makes(self, args: Json, at: Location) -> Json:
        value = self.value(args)
        return _UNKNOWN if (field := _field_at(value, at)) is None else Reference(field).read(value)


def fill(template: Json, scope: Scope, subject: Arguments, of_call: Model, own: Model) -> tuple[Json, Json]:
    """What to give the follow-up's tool, and the value that its reading must have, if any. Raises Refusal."""
    seen, as_given = {**scope, "args": subject.value}, _renamed(subject.given, subject.value)
    filled, texts = resolve(template, seen), dict(texts_in(template))
    sources = {at: [ref.path[1:] for ref in references_in(texts[at]) if ref.path[0] == "args"] for at in texts}
    wanted = {at: resolve(text, seen) for at, text in texts.items() if sources[at]}
    given = {}  # the same texts, filled with what the plan gave. One that reads a default is missing.
    for at in wanted:
        with suppress(BadReference):
            given[at] = resolve(texts[at], {**scope, "args": as_given})
    tries = (_with(filled, one) for one in ({}, given, *({at: item} for at, item in given.items())))
    if (valid := next((args for args in tries if own.value(args) is not _UNKNOWN), None)) is None:
        return filled, None  # its own reading will say what is wrong

    trials = _Trials(of_call, own, subject.value, as_given, valid, wanted, given)
    whole = [at for at in wanted if _same(own.makes(_with(valid, {at: wanted[at]}), at), wanted[at])]
    shared = [at for at in wanted if at not in whole and trials.is_shared(at, sources[at])]
    args = _with(filled, {at: given[at] for at in shared if at in given})
    if not shared:
        return args, None
    value, held = own.read(args).value, {}
    for at in (*whole, *shared):
        if (field := _field_at(value, at)) is None:
            raise _unclear(at)
        if not _same(Reference(field).read(value), wanted[at]):
            held[field] = wanted[at]
    for field in held:
        if any(_derived_in(value, field[:depth]) for depth in range(len(field))):  # perhaps from what is replaced
            raise _unclear(field)
    return args, _with(value, held) if held else None


@dataclass
class _Trials:
    of_call: Model
    own: Model
    value: Json  # the call's arguments
    as_given: Json
    valid: Json  # arguments that the follow-up's model takes
    wanted: dict[Location, Json]
    given: dict[Location, Json]

    def is_shared(self, at: Location, sources: list[Location]) -> bool:
        """For a value that the follow-up's model changes: whether it only does again what the call's model did."""
        wanted, given = self.wanted[at], self.given.get(at, _UNKNOWN)
        if _same(given, wanted):  # it is no validator's result
            return False
        with_wanted, with_given = _with(self.valid, {at: wanted}), _with(self.valid, self.given)
        changed, once = self.own.makes(with_wanted, at), _UNKNOWN
        for args in (with_given, _with(self.valid, {at: given})) if at in self.given else ():
            if (made := self.own.makes(args, at)) is not _UNKNOWN:
                once, with_given = made, args
            one, other = without_generated(made), without_generated(wanted)
            if _same(one, other) and _same(other, one):
                return True
        twice = [self._twice(source) for source in sources]
        if any(_same(changed, one) for one in twice):
            return True
        if _same(once, changed) or not (self.own.validators and self.of_call.validators):
            return False  # it is the same either way, or only one of the two has a validator
        in_common = self.own.validators & self.of_call.validators
        is_settled = _same(twice, [Reference(source).read(self.value) for source in sources])
        if is_settled and not (in_common and any(map(self._is_derived, sources))):
            return False  # the call's validators would leave it as it is
        args, made = (with_given, once) if changed is _UNKNOWN else (with_wanted, changed)
        if made is not _UNKNOWN and not _same(self.own.makes(args, at), made):  # it makes something up
            if self.own.validators == in_common:
                return True
        elif not in_common and (once is not _UNKNOWN or _UNKNOWN not in twice):
            return False
        raise _unclear(at)

    def _is_derived(self, source: Location) -> bool:
        """Such a value may be left alone the second time only because of another field, such as its unit."""
        field = _field_at(self.value, source) or ()
        return any(part in _derived_in(self.value, field[:depth]) for depth, part in enumerate(field))

    def _twice(self, source: Location) -> Json:
        """What the call's model makes of its own result."""
        if (made := self.of_call.makes(plain(self.value), source)) is not _UNKNOWN:
            return made
        fields = {name: item for name, item in self.as_given.items() if name in set(self.value)}
        field = _field_at(self.value, source)
        return self.of_call.makes(_with(fields, {field: Reference(source).read(self.value)}), field) if field else made


def _unclear(at: Location) -> Refusal:
    return Refusal(
        "invalid_args",
        f"{spell(('args', *at))}: Both tools' models change this value, and it cannot be shown that it would still be "
        "that of the call. Declare it without a validator in the lookup, verification or undo.",
    )


def _same(made: Json, wanted: Json) -> bool:
    """What was made may have more fields, from its model's defaults."""
    if made is _UNKNOWN or wanted is _UNKNOWN:
        return False
    if isinstance(made, dict) and isinstance(wanted, dict):
        return all(name in made and _same(made[name], item) for name, item in wanted.items())
    if isinstance(made, list) and isinstance(wanted, list):
        return len(made) == len(wanted) and all(map(_same, made, wanted))
    return are_equal(made, wanted) or are_equal(plain(made), plain(wanted))


def _field_at(value: Json, at: Location) -> Location | None:
    """The same place by the names that the value has. None if there is none, as when a validator has renamed it."""
    found = []
    for part in at:
        found.append(value.names.get(str(part), str(part)) if isinstance(value, Fields) else part)
        if isinstance(value, dict) and found[-1] not in set(value):
            return None
        try:
            value = Reference((found[-1],)).read(value)
        except BadReference:
            return None
    return tuple(found)


def _derived_in(value: Json, at: Location) -> set[str]:
    part = Reference(at).read(value)
    return part.derived if isinstance(part, Fields) else set()


def _renamed(given: Json, value: Json) -> Json:
    """What the plan gave, under the names that its value answers to."""
    if isinstance(given, list) and isinstance(value, list) and len(given) == len(value):
        return list(map(_renamed, given, value))
    if not (isinstance(given, dict) and isinstance(value, Fields)):
        return given
    own_names: dict[str, Json] = {value.names.get(str(name), str(name)): item for name, item in given.items()}
    fields = Fields({name: _renamed(item, value.get(name)) for name, item in own_names.items()})
    fields.aliases = {alias: fields[name] for alias, name in value.names.items() if name in own_names}
    return fields


def _with(data: Json, changes: Mapping[Location, Json]) -> Json:
    """A plain copy, with other values at these places. A place that a validator has done away with is passed over."""
    data = plain(data)
    for at, value in changes.items():
        if not at:
            return plain(value)
        with suppress(LookupError, TypeError):
            place = data
            for part in at[:-1]:
                place = place.setdefault(part, {}) if isinstance(place, dict) else place[part]
            place[at[-1]] = plain(value)
    return data
