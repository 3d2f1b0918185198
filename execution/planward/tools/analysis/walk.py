"""One pass over a plan, which follows each reference to what it will hold."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import islice
from typing import NamedTuple

from planward.contracts.agent import ANSWER
from planward.contracts.errors import Location, Problem, did_you_mean, quoted, spell
from planward.contracts.plan import ExecutionPlan, Step, all_steps
from planward.contracts.references import BadReference, Reference, split, texts_in
from planward.contracts.soundness import MAX_PROBLEMS
from planward.contracts.values import Json, encode, may_hold
from planward.tools.analysis.expressions import odd_comparison, uses_in
from planward.tools.analysis.outlines import (
    ANYTHING,
    EVERY_KIND,
    NULL,
    NUMBERS,
    TEXT,
    ListOf,
    Outline,
    Part,
    Presence,
    Record,
    Values,
    in_words,
    of_schema,
    one_of,
)
from planward.tools.analysis.routes import Routes, is_conditional
from planward.tools.analysis.texts import has_a_foreign_reference, has_arithmetic
from planward.tools.registry import Registered, Registry

MAX_WARNINGS = 20

_STATUS = Outline(TEXT.kinds, ("success", "failed", "skipped", "rolled_back"))
_SAMPLES: dict[str, Json] = {"string": "1", "integer": 1, "fraction": 1.5, "boolean": True, "array": [], "object": {}}
_MOST_GUARDS = 100
_MOST_QUESTIONS = 500
_MOST_NAMES = 200  # among which a hint is sought


@dataclass
class Findings:
    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    more: int = 0  # warnings past the most that are kept

    def add(self, location: Location, message: Callable[[], str], is_certain: bool = False) -> None:
        """A message is made only if it is kept, since a hint is slow to find."""
        kept, most = (self.errors, MAX_PROBLEMS) if is_certain else (self.warnings, MAX_WARNINGS)
        if len(kept) < most:
            kept.append(Problem(location, message()))
        elif not is_certain:
            self.more += 1


@dataclass(eq=False)
class _Source:
    """An earlier step, as references see it."""

    step: Step
    position: int
    routes: Routes
    output: Outline
    verified: Outline | None
    conditions: frozenset[str]
    guards: frozenset[Hashable]

    def runs_with(self, place: "_Place") -> bool:
        return self.routes.has_reached(self.position) and self.conditions <= place.guards

    def has_succeeded(self, place: "_Place") -> bool:
        if self.routes.has_succeeded(self.position):
            return True
        return self.runs_with(place) and self.step.on_failure in (None, "stop", "escalate")


class _Place(NamedTuple):
    steps: ChainMap[str, _Source]
    roots: dict[str, Outline]  # inputs, and item and output where they have a value
    is_fatal: bool = True  # the plan always comes here, and nothing handles a failure
    guards: frozenset[Hashable] = (
        frozenset()
    )  # the conditions that hold here, and the values that they have asked about
    in_outputs: bool = False  # where a value from a step that did not succeed is null

    def subject_of(self, reference: Reference) -> Hashable:
        root, *rest = reference.path
        if root == "steps" and rest:
            return self.steps.get(str(rest[0]))
        return reference.path[: 2 if root == "inputs" else 1]


def analyse(plan: ExecutionPlan, registry: Registry) -> Findings:
    """It takes an unsound plan too, and is silent on what makes it so."""
    walk = _Walk(registry, inputs_are_checked=True)
    walk.steps(plan.steps, plan.outputs, (), _Place(ChainMap(), {"inputs": Values([plan.inputs])}))
    return walk.found


def analyse_procedure(entry: Registered, registry: Registry, via: tuple[str, ...] = ()) -> tuple[Findings, Outline]:
    """What is wrong with its body, and its output."""
    assert entry.procedure
    walk, place = _Walk(registry.whole, via=(*via, entry.pin)), _Place(ChainMap(), {"inputs": entry.takes})
    return walk.found, walk.steps(entry.procedure.steps, entry.procedure.outputs, (), place)


class _Walk:
    def __init__(self, registry: Registry, via: tuple[str, ...] = (), inputs_are_checked: bool = False) -> None:
        self.found, self._registry, self._via, self._inputs_are_checked = Findings(), registry, via, inputs_are_checked
        self._answers: dict[tuple[str, Location, str], bool] = {}

    def steps(self, steps: Sequence[Step], outputs: Json, at: Location, outer: _Place) -> Outline:
        """The output of a plan, a group or a procedure."""
        routes, outer = Routes(steps), outer._replace(steps=outer.steps.new_child())
        writes: dict[str, _Source] = {}
        last: list[Outline] = [NULL]  # of each step that may be the last to run
        for position, step in enumerate(steps):
            here, may_skip = (*at, "steps", position), routes.may_skip
            place = outer._replace(is_fatal=False) if may_skip or step.on_failure or step.fallback else outer
            conditions = _conjuncts(step)
            if step.when:
                self._expression(step.when, (*here, "when"), place)
            if conditions:
                place = place._replace(is_fatal=False, guards=_guards(step.when or "", conditions, place))
            output = self._step(step, here, place, routes.goes_on(step))
            source = _Source(step, position, routes, output, self._verified(step), conditions, place.guards)
            if step.tool and self._could_repeat(step):
                self._note_write(source, writes, here, place)
            outer.steps[step.step_id] = source
            last = [*last, output] if may_skip or conditions else [output]
            last += [NULL] if routes.goes_on(step) and step.for_each is None else []
            routes.leave()
        if outputs is None:
            return one_of(last)
        return self._template(outputs, (*at, "outputs"), outer._replace(in_outputs=True))

    def _step(self, step: Step, at: Location, place: _Place, goes_on: bool) -> Outline:
        if step.for_each is None:
            return self._work(step, at, place)
        here = (*at, "for_each")
        items = self._template(step.for_each, here, place)
        if "array" not in items.kinds and isinstance(step.for_each, str) and items is not TEXT:
            is_certain = place.is_fatal and not self._registry.outputs_may_change
            self.found.add(here, lambda: f"It takes a list, and this is {_described(items)}", is_certain)
        if self._could_repeat(step) and (twice := items.repeat):
            message = f"Items {twice[0]} and {twice[1]} are equal, so their writes are made twice. {_IF_TWICE}"
            self.found.add(here, lambda: message)
        place = place._replace(
            roots=place.roots | {"item": items.item},
            is_fatal=place.is_fatal and items.has_items,
            guards=place.guards - {("item",)},
        )
        output = self._work(step, at, place)
        return ListOf(one_of([output, NULL]) if goes_on else output, items.has_items)

    def _work(self, step: Step, at: Location, place: _Place) -> Outline:
        """The output of a step, or of one of its items."""
        output = ANYTHING
        if step.idempotency_key:  # a group's is read only by those of its writes that have none
            unless_read = place._replace(is_fatal=False) if not step.tool else place
            self._template(step.idempotency_key, (*at, "idempotency_key"), unless_read)
        if step.tool:
            output = self._call(step.tool, step.args, at, place)
        elif step.steps:
            output = self.steps(step.steps, step.outputs, at, place)
        elif step.compute:
            for name, text in step.compute.items():
                self._expression(text, (*at, "compute", name), place)
            output = Record(dict.fromkeys(step.compute, ANYTHING))
        elif step.agent:
            self._template(step.agent.templates, (*at, "agent"), place)
            answer = {ANSWER: of_schema(step.agent.answer.offered)} if step.agent.answer else {}
            output = Record(dict.fromkeys(step.agent.keys, ANYTHING) | answer, Part(ANYTHING, Presence.UNDECLARED))
        elif step.sleep is not None:
            self._template(step.sleep if isinstance(step.sleep, str) else None, (*at, "sleep"), place)
            output = NULL
        if step.poll:  # a reading that lacks a field is polled again
            polled = place._replace(roots=place.roots | {"output": output}, guards=place.guards | {("output",)})
            self._expression(step.poll.until, (*at, "poll", "until"), polled)
            self._expression(step.poll.fail_when or "", (*at, "poll", "fail_when"), polled._replace(is_fatal=False))
        if step.fallback:
            output = one_of([output, self._call(step.fallback.tool, step.fallback.args, (*at, "fallback"), place)])
        return output

    def _call(self, tool: str, args: Json, at: Location, place: _Place) -> Outline:
        entry, at = self._registry.find(tool), (*at, "args")
        for path, text in _texts(args):
            value = self._text(text, (*at, *path), place)
            if not entry or "${" not in text or value is ANYTHING:
                continue
            if why := _misfit(entry, path, text, value, place, self._refuses):
                self.found.add((*at, *path), partial(str, why))
        if entry is None or entry.pin in self._via:  # workers' versions of two procedures could call each other
            return ANYTHING
        if not entry.procedure:
            return entry.gives
        if entry.pin not in (known := self._registry.procedure_outputs):
            known[entry.pin] = analyse_procedure(entry, self._registry, self._via)[1]
        return known[entry.pin]

    def _refuses(self, entry: Registered, path: Location, kind: str) -> bool:
        """Asking the tool is slow, so each question is asked once, and past a number of them none is."""
        here = tuple(min(key, 9) if isinstance(key, int) else key for key in path)
        if (question := (entry.pin, here, kind)) not in self._answers and len(self._answers) < _MOST_QUESTIONS:
            self._answers[question] = _refuses_a_sample(entry, here, kind)
        return self._answers.get(question, False)

    def _verified(self, step: Step) -> Outline | None:
        if not step.tool or step.for_each is not None or step.fallback:
            return ANYTHING
        spec = (entry := self._registry.find(step.tool)) and self._registry.spec(entry.pin)
        if spec and not spec.verify:
            return None
        reader = spec and self._registry.whole.find(spec.verify or "")
        return reader.gives if reader else ANYTHING

    def _could_repeat(self, step: Step) -> bool:
        """Whether to run it twice is to write twice. A key either prevents that or says that it is meant."""
        if step.idempotency_key:
            return False
        if step.steps:
            return any(inner.tool and self._could_repeat(inner) for _, inner in all_steps(step.steps))
        entry = self._registry.find(step.tool or "")
        return bool(entry and entry.policy.effect in ("write", "keyed") and not entry.policy.idempotency_key)

    def _note_write(self, source: _Source, writes: dict[str, _Source], at: Location, place: _Place) -> None:
        step = source.step
        call = encode([self._registry[step.tool or ""].pin, step.args, step.for_each], sort_keys=True)
        first, writes[call] = writes.get(call), source
        if not first or first in place.guards or not first.runs_with(place):
            return
        if first.step.handler is None or first.has_succeeded(place):  # a handler may try the same again
            name = quoted(first.step.step_id)
            self.found.add(at, lambda: f"Step {name} makes the same write, with equal arguments. {_IF_TWICE}")

    def _template(self, template: Json, at: Location, place: _Place) -> Outline:
        if isinstance(template, str):
            return self._text(template, at, place)
        filled = {location: self._text(text, location, place) for location, text in _texts(template, at)}
        open_places = {location[:n] for location, _ in texts_in(template, at) for n in range(len(location) + 1)}

        def outline(part: Json, here: Location) -> Outline:
            if here not in open_places:
                return Values([part])
            if isinstance(part, dict):
                return Record({key: outline(item, (*here, key)) for key, item in part.items()})
            if isinstance(part, str):
                return filled[here]
            members = [outline(item, (*here, n)) for n, item in enumerate(part)]
            return ListOf(one_of(members), True, members)

        return outline(template, at)

    def _text(self, text: str, at: Location, place: _Place) -> Outline:
        if ("{{" in text or "steps." in text or "inputs." in text) and has_a_foreign_reference(
            text, place.steps, place.roots["inputs"].names(), "item" in place.roots
        ):
            message = "It has what looks like a reference, and would be sent as it stands. Write one as ${…}."
            self.found.add(at, lambda: message)
        try:
            pieces = split(text) if "${" in text else ()
        except BadReference:
            return ANYTHING
        references = [piece for piece in dict.fromkeys(pieces) if isinstance(piece, Reference)]
        may_be_null = place.in_outputs and any(_may_be_missing(reference, place) for reference in references)
        place = place._replace(is_fatal=False) if may_be_null else place
        values = {reference: self._follow(reference, at, place) for reference in references}
        if len(pieces) == 1 and references:
            return one_of([values[references[0]], NULL]) if may_be_null else values[references[0]]
        if references and has_arithmetic(pieces, values.__getitem__):
            self.found.add(at, lambda: "Arithmetic inside text is not worked out. Do it in a compute step.")
        return TEXT

    def _expression(self, text: str, at: Location, place: _Place) -> None:
        uses, values = uses_in(text), {}
        for reference, is_needed in uses.references.items():
            guards = place.guards if is_needed else place.guards | {place.subject_of(reference)}
            here = place._replace(is_fatal=place.is_fatal and is_needed, guards=guards)
            values[reference] = self._follow(reference, at, here)
        for reference, literal in uses.compared:
            if why := odd_comparison(values.get(reference, ANYTHING), literal):
                self.found.add(at, partial("{} {}".format, reference, why))

    def _follow(self, reference: Reference, at: Location, place: _Place) -> Outline:
        """What it will hold. Of the reasons why it may hold nothing, the gravest is reported."""
        path, is_guarded = reference.path, place.subject_of(reference) in place.guards
        doubt: Callable[[], str] | None = None
        if path[0] in place.roots:
            value, start = place.roots[str(path[0])], 1
        elif path[0] != "steps" or len(path) < 3 or not (source := place.steps.get(str(path[1]))):
            return TEXT if path[0] in ("plan_id", "callbacks") else ANYTHING
        elif path[2] not in ("output", "verified"):
            return _STATUS if path[2:] == ("status",) else ANYTHING
        elif (read := source.output if path[2] == "output" else source.verified) is None:
            why = f"{reference} has no value: {source.step.tool} has no verify. Use the step's output."
            self.found.add(at, lambda: why, place.is_fatal)
            return ANYTHING
        else:
            value, start = read, 3
            if not (place.in_outputs or is_guarded or source.has_succeeded(place)):
                doubt = partial(_may_not_have_run, reference, source.step)
        for depth in range(start, len(path)):
            parent, (value, presence) = value, value.part(str(path[depth]))
            if presence is Presence.THERE or (is_guarded and presence in (Presence.OPTIONAL, Presence.LACKING)):
                continue
            doubt = partial(_why_missing, reference, depth, parent, presence)
            if presence is Presence.OPTIONAL:
                continue
            if not (path[0] == "inputs" and self._inputs_are_checked):
                is_known = parent.is_exact or path[0] == "inputs" or not self._registry.outputs_may_change
                self.found.add(at, doubt, place.is_fatal and is_known and presence is not Presence.UNDECLARED)
            return ANYTHING
        if doubt:
            self.found.add(at, doubt)
        return value


_IF_TWICE = "Remove one, or if both are meant give each an idempotency_key of its own."


def _texts(template: Json, at: Location = ()) -> Iterator[tuple[Location, str]]:
    """At least those that have a reference, or what may have been meant as one."""
    if isinstance(template, str):
        yield at, template
    elif isinstance(template, dict | list) and may_hold(template, b"${", b"{{", b"steps.", b"inputs."):
        for key, item in template.items() if isinstance(template, dict) else enumerate(template):
            if isinstance(item, str | dict | list):
                yield from _texts(item, (*at, key))


def _conjuncts(step: Step) -> frozenset[str]:
    """The conditions that all hold if its `when` does, each as it is written."""
    if not is_conditional(step):
        return frozenset()
    text = "".join(str(step.when).split())
    return frozenset([text] if "||" in text or "?" in text else text.split("&&"))


def _guards(when: str, conditions: frozenset[str], place: _Place) -> frozenset[Hashable]:
    """A condition that asks about a step is taken to guard it, and what guarded that step too."""
    subjects = set(map(place.subject_of, uses_in(when).references))
    further = (one.guards for one in subjects if isinstance(one, _Source) and len(one.guards) < _MOST_GUARDS)
    return place.guards.union(conditions, subjects, *further)


def _may_be_missing(reference: Reference, place: _Place) -> bool:
    source = place.subject_of(reference)
    return isinstance(source, _Source) and not source.routes.has_succeeded(source.position)


def _may_not_have_run(reference: Reference, step: Step) -> str:
    fate = "fail" if step.on_failure not in (None, "stop", "escalate") and not step.when else "be skipped"
    guard = f"${{steps.{step.step_id}.status}} == 'success'"
    return f"{reference} may have no value: that step may {fate}. Guard it with when: {guard}."


def _why_missing(reference: Reference, depth: int, parent: Outline, presence: Presence) -> str:
    whole, key = spell(reference.path[:depth]), reference.path[depth]
    match presence:
        case Presence.OPTIONAL:
            cause = "may be null" if NULL.kinds < parent.kinds < EVERY_KIND else f"does not always have {quoted(key)}"
            return f"{reference} may have no value: {whole} {cause}. Guard it with a when that asks about it."
        case Presence.LACKING:
            return f"{reference} has no value for some items, which lack {quoted(key)}. Give it to each."
        case Presence.UNDECLARED:
            hint = _hint(key, parent) + " If it is there, declare it."
            return f"{reference} may have no value: {whole} declares no {quoted(key)}.{hint}"
    if "object" in parent.kinds:
        return f"{reference} has no value: {whole} has no {quoted(key)}.{_hint(key, parent)}"
    if "array" in parent.kinds:
        hint = "It is not that long." if str(key).isdigit() else f"Pick an item, as in {whole}[0], or use for_each."
        return f"{reference} has no value: {whole} is a list. {hint}"
    return f"{reference} has no value: {whole} is {in_words(parent.kinds)}, which has no parts."


def _hint(key: object, parent: Outline) -> str:
    names = list(islice(parent.names(), _MOST_NAMES))
    listed = f" It has {', '.join(map(quoted, names[:8]))}{' and more' * (len(names) > 8)}." if names else ""
    return did_you_mean(key, names) or listed


def _described(value: Outline) -> str:
    lists = [name for name in islice(value.names(), _MOST_NAMES) if value.part(name).outline.kinds == {"array"}]
    return f"{in_words(value.kinds)}." + (f" Did you mean its {quoted(lists[0])}?" if lists else "")


def _misfit(
    entry: Registered,
    path: Location,
    text: str,
    value: Outline,
    place: _Place,
    refuses: Callable[[Registered, Location, str], bool],
) -> str | None:
    """Why the tool would refuse the value as this argument."""
    wanted = reduce(lambda outline, key: outline.part(str(key)).outline, path, entry.takes)
    for suffix in ("", " for each item"):
        refused = value.kinds - wanted.kinds
        if refused != value.kinds and not value.is_exact:  # it may well be of a kind that fits
            is_asked_about = value is not TEXT and place.subject_of(_only(text)) in place.guards
            refused &= frozenset() if suffix or is_asked_about or value.kinds == EVERY_KIND else NULL.kinds
        if refused := frozenset(kind for kind in refused if refuses(entry, path, kind)):
            verb = "is" if refused == value.kinds else "may be"
            remedy = "Convert it in a compute step."
            if refused == NULL.kinds:
                remedy = "Guard it with a when that asks about it, or give it a default in a compute step."
            elif value is TEXT:
                remedy = "Only a reference that stands alone keeps its type."
            elif wanted.kinds == TEXT.kinds and refused <= NUMBERS:
                remedy = "Convert it with string(…) in a compute step."
            takes = f"{entry.tool.name} takes {in_words(wanted.kinds)}{suffix}"
            return f"{takes}, and this {verb} {in_words(refused)}. {remedy}"
        if value.kinds != {"array"}:
            break
        path, value, wanted = (*path, 0), value.item, wanted.item
    return None


def _only(text: str) -> Reference:
    return next(piece for piece in split(text) if isinstance(piece, Reference))


def _refuses_a_sample(entry: Registered, here: Location, kind: str) -> bool:
    """A model may take more than its schema says, so it is asked about a sample, with no other arguments."""
    sample = _SAMPLES.get(kind)
    for key in reversed(here):
        sample = [sample] * (key + 1) if isinstance(key, int) else {key: sample}
    places = {violation.location for violation in entry.tool.input.violations(sample)}
    if entry.tool.input.validators():  # which may fail for want of the other arguments
        return here in places
    return any(here[: len(place)] == place for place in places)
