"""What a person has typed for a decision: amended arguments, an output, an answer and a note."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from planward.contracts.errors import Location, PlanwardError, Problem, spell
from planward.contracts.messages import Escalation
from planward.contracts.values import Json, encode, json_problems
from planward.machine.escalations import action_named
from planward.machine.masking import MASK, Mask, changed_paths
from planward.machine.plan.needed import EACH, Need, unmet
from planward.tools.schemas import schema_for
from planward.tools.schemas.choices import Node
from planward.web.console.context import ViewerContext
from planward.web.console.schema_form import ABSENT, ADD, SchemaForm

ANYWAY = "anyway"  # a box: mark it as done though its output falls short


class DecisionForm:
    """The form of one action. Only that of the action which was sent has anything typed in it."""

    def __init__(self, ctx: ViewerContext, escalation: Escalation, action: str) -> None:
        self._ctx, self._escalation = ctx, escalation
        self.typed = {name: ctx.field(name) for name in ctx.form} if ctx.field("action") == action else {}
        takes = action_named(action).takes
        has_value = isinstance(escalation.args, dict) if takes == "args" else takes == "output" and not escalation.undo
        self.takes = takes if has_value else None
        self.falls_short = False

    @cached_property
    def needs(self) -> list[Need]:
        return (
            self._ctx.service.unguarded.output_needs(self._escalation, even_if_closed=True)
            if self.takes == "output"
            else []
        )

    @cached_property
    def shown(self) -> SchemaForm | None:
        """With what is sensitive masked."""
        return SchemaForm(self.takes, self._schema, self._before, self.typed) if self.takes else None

    @cached_property
    def masked(self) -> Json:
        """The value, with what was typed into a sensitive field hidden again."""
        return Mask(self._ctx.service.sensitive())(self.shown.value) if self.shown else ABSENT

    @cached_property
    def changes(self) -> list[tuple[str, str | None, str | None]]:
        if not (self.shown and any(differences(self._before, self.shown.value))):
            return []
        sensitive = self._ctx.service.sensitive()
        changes = list(differences(Mask(sensitive)(self._before), self.masked))
        if self._before is ABSENT or self.masked is ABSENT:
            return changes
        told = {path for path, _, _ in changes}
        hidden = (path for path in changed_paths(self._before, self.shown.value, sensitive) if path not in told)
        return changes + [(path, MASK, f"{MASK} (changed)") for path in hidden]

    @property
    def carried(self) -> dict[str, str]:
        """What a confirmation sends on. The value is read from it again, so no masked field is ever in a page."""
        return {name: text for name, text in self.typed.items() if self.takes and name.startswith(self.takes)}

    @property
    def only_reshapes(self) -> bool:
        return bool(self.typed.keys() & {ADD, "back"})

    def details(self) -> dict[str, Json]:
        """For `resolve`, without what is empty or untouched. Raises `invalid_input`."""
        details: dict[str, Json] = {
            name: text for name in ("answer", "note") if (text := self.typed.get(name, "").strip())
        }
        if self.takes and (form := self.shown):
            _refuse(form.problems)
            if self.takes == "args" and not isinstance(form.value, dict):
                _refuse([Problem(("args",), "Write an object, with all of the call's arguments.")])
            if form.value is not ABSENT:
                _refuse(list(json_problems(form.value, (self.takes,))))
                if any(differences(self._before, form.value)):
                    details[self.takes] = SchemaForm(
                        self.takes, self._schema, self._before, self.typed, self._kept()
                    ).value
        if self.takes == "output" and not self.typed.get(ANYWAY):
            problems = [*unmet(self.needs, details.get("output", self._escalation.output)), *self._misfits(details)]
            self.falls_short = bool(problems)
            _refuse(problems)
        return details

    @property
    def _before(self) -> Json:
        value = self._escalation.args if self.takes == "args" else self._escalation.output
        return ABSENT if value is None else value

    def _kept(self) -> Json:
        args, reply = self._ctx.service.unguarded.unmasked(self._escalation)
        kept = args if self.takes == "args" else reply
        return kept if self._before is not ABSENT and _lines_up(self._before, kept) else self._before

    @cached_property
    def _schema(self) -> Node:
        escalation = self._escalation
        listing = self._ctx.service.tools(self._ctx.viewer).get(f"{escalation.tool}@{escalation.version}")
        if self.takes == "args":
            return listing.input | {"type": "object"} if listing else {"type": "object"}
        # A person knows what a statement shows, and not all that the service would have replied.
        schema: Node = _without_required(listing.output or {}) if listing else {}
        return schema | {"allOf": [*schema.get("allOf", ()), *(_requiring(need.path) for need in self.needs)]}

    def _misfits(self, details: dict[str, Json]) -> Iterator[Problem]:
        """The single values that the tool's schema refuses."""
        if "output" not in details:
            return
        schema = {word: part for word, part in self._schema.items() if word != "allOf"}
        with suppress(ValueError):  # a published schema that this process cannot load
            for wrong in schema_for(schema, "It", is_input=False).violations(details["output"]):
                if (
                    wrong.location
                    and not wrong.of_names
                    and not isinstance(_at(details["output"], wrong.location), dict | list)
                ):
                    yield wrong.under("output")


def differences(old: Json, new: Json, location: Location = ()) -> Iterator[tuple[str, str | None, str | None]]:
    """Each path whose value differs, with the JSON before and after. None is no value."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from differences(old.get(key, ABSENT), new.get(key, ABSENT), (*location, key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            yield from differences(before, after, (*location, index))
    else:  # as text, since to Python `true` is 1
        before, after = (None if value is ABSENT else encode(value, sort_keys=True) for value in (old, new))
        if before != after:
            yield spell(location), before, after


def _refuse(problems: list[Problem]) -> None:
    if problems:
        raise PlanwardError.listing("invalid_input", problems)


def _at(value: Json, location: Location) -> Json:
    for part in location:
        value = value.get(part) if isinstance(value, dict) else value[part]
    return value


def _lines_up(shown: Json, kept: Json) -> bool:
    """Not if a key is masked, or a late reply has replaced the one that was shown."""
    if isinstance(shown, dict):
        return (
            isinstance(kept, dict) and shown.keys() == kept.keys() and all(_lines_up(shown[n], kept[n]) for n in shown)
        )
    if isinstance(shown, list):
        return isinstance(kept, list) and len(shown) == len(kept) and all(map(_lines_up, shown, kept))
    return True


def _without_required(schema: Json) -> Json:
    if isinstance(schema, dict):
        kept = {word: part for word, part in schema.items() if not (word == "required" and isinstance(part, list))}
        return {word: _without_required(part) for word, part in kept.items()}
    return list(map(_without_required, schema)) if isinstance(schema, list) else schema


def _requiring(path: Location) -> Node:
    """A schema for the values that have this path."""
    if not path:
        return {}
    if path[0] == EACH or str(path[0]).isdigit():
        return {"type": "array", "items": _requiring(path[1:])}
    return {"type": "object", "properties": {path[0]: _requiring(path[1:])}, "required": [path[0]]}
