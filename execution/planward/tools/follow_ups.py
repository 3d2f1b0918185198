"""The arguments of a lookup, a verification or an undo, which are filled in from those of the call that it is about.

A follow-up gets the values that the call's model made. If its own model has the same validator, say one that turns
euros into cents, that would be applied to its own result, and a lookup would miss the write. Such an argument is passed
as the plan gave it, and then held to the call's value.
"""

from collections.abc import Callable
from contextlib import suppress

from planward.contracts.equality import are_equal, plain
from planward.contracts.references import BadReference, Scope, references_in, resolve
from planward.contracts.values import Json
from planward.machine.ports import Arguments, Refusal

Read = Callable[[Json], Arguments]


def fill(
    template: dict[str, Json], scope: Scope, subject: Arguments, read_subject: Read, read: Read
) -> tuple[Json, Json]:
    """What to give the follow-up's tool, and the values that its reading must keep."""
    wanted = resolve(template, {**scope, "args": subject.value})
    given, defaults = dict(wanted), []
    for name, part in template.items():
        try:
            given[name] = resolve(part, {**scope, "args": subject.given})
        except BadReference:
            defaults.append(name)

    def made_of(reader: Read, args: Json, name: str) -> Json:
        with suppress(Refusal, KeyError):
            return [reader(plain(args)).value[name]]
        return None

    def is_shared(name: str) -> bool:
        if name not in defaults:
            trials = (given, wanted | {name: given[name]}) if plain(given[name]) != plain(wanted[name]) else ()
            return any(are_equal(made_of(read, trial, name), [wanted[name]]) for trial in trials)
        # The plan gave nothing to try. See if the two models would do the same to the default.
        made = made_of(read, given, name) or made_of(read, wanted, name)
        fields = [str(ref.path[1]) for ref in references_in(template[name]) if ref.path[0] == "args"]
        return bool(made) and any(
            are_equal(made_of(read_subject, subject.given | {field: wanted[name]}, field), made) for field in fields
        )

    shared = list(filter(is_shared, template))
    return plain(wanted | {name: given[name] for name in shared}), plain({name: wanted[name] for name in shared})
