"""The schema of a folded plan, for a model in a provider's strict mode.

Each kind of step lists only fields that go together. That is why there are no jumps, which do not go with `needs`.
"""

from collections.abc import Iterator

from planward.contracts.agent import DECLINE, FINISH, offered_as
from planward.contracts.folding import MORE
from planward.contracts.plan import HANDLINGS, ROLLBACK
from planward.tools.offers import Offer, Offers
from planward.tools.schemas.choices import Node, target
from planward.tools.schemas.folded import (
    DEEPEST,
    TEXT,
    Arguments,
    Definitions,
    closed,
    described,
    either,
    list_of,
    named,
    one_of,
    optional,
)
from planward.tools.schemas.provider_limits import depth_of, nodes_in

_GUIDE = (
    "A plan: steps that run in the order listed, each with an id of its own.\n"
    f"An object's optional fields go in its list `{MORE}`, one to an item and each at most once. To leave a field out, "
    "do not list it: a null is passed on as a null. Where you choose the names, each item is a name and a value.\n"
    "Any argument may be a reference: ${steps.ID.output.FIELD} for an earlier step's output, ${inputs.NAME}, or under "
    "for_each ${item} and ${item.FIELD}. Alone it keeps its type, and inside text it is filled in. It does no "
    "arithmetic: use a compute step. Write $${ for a literal ${.\n"
    "Conditions and expressions are CEL, where a reference is a value and takes no quotes: ${steps.a.output.n} > 100."
)

_STEP = 3  # the level of a step in a group, inside the plan
_NAME = TEXT | {"pattern": "^[A-Za-z0-9_-]+$"}
_SOME_TEXT = TEXT | {"pattern": "^.+$"}
_DURATION = TEXT | {"pattern": "^[1-9][0-9]{0,2}[smhd]$", "description": "Like 30s, 5m, 2h or 1d."}
_TIME = TEXT | {"format": "date-time"}


def strict_schema(offers: Offers) -> Node:
    defs = Definitions()
    steps = _Steps(offers, defs)
    more = [
        *optional("inputs", [defs.any_object(2)], "Values for ${inputs.NAME}."),
        *optional("outputs", [defs.any_object(2)], "The plan's output, with references in it."),
        *optional("on_failure", [one_of(["escalate", "stop", ROLLBACK])], "If a step fails after a write."),
        *optional("deadline", [_DURATION, _TIME]),
    ]
    plan = closed({"goal": TEXT, "steps": list_of([*steps.plain, steps.group], True)}, more, _GUIDE)
    return plan | {"$defs": _used(plan, defs.nodes)}


def _used(plan: Node, definitions: dict[str, Node]) -> dict[str, Node]:
    """A provider counts every definition against its limits."""
    used: set[str] = set()
    unread = [plan]
    while unread:
        refs = {node["$ref"] for node in nodes_in(unread.pop()) if "$ref" in node} - used
        used |= refs
        unread += [target({"$defs": definitions}, ref) for ref in refs]
    return {name: node for name, node in definitions.items() if f"#/$defs/{name}" in used}


class _Steps:
    def __init__(self, offers: Offers, defs: Definitions) -> None:
        self._offers, self._defs = offers, defs
        self._args = {
            tool.pin: defs.add(f"{tool.name}_args", either(Arguments(tool.listing.input, defs).at(_STEP)))
            for tool in offers.tools
        }
        self._fields = {name: [defs.add(name, item) for item in items] for name, items in self._optional_fields()}
        self.plain = [*map(self._call, offers.tools), *self._others()]
        self.group = self._step(
            "group",
            {"steps": list_of(self.plain, True)},
            "for_each outputs idempotency_key on_group_failure",
            "Steps that run together, with for_each once for each item. Later steps see only the group's output, "
            "which is its outputs, or else its last step's.",
        )

    def _step(self, name: str, fields: dict[str, Node], more: str, description: str) -> Node:
        items = [item for field in ("when", "needs", *more.split()) for item in self._fields[field]]
        step = closed({"id": _NAME, **fields, MORE: self._defs.add("options", list_of(items))}, (), description)
        return self._defs.add(name, step)

    def _called(self, tool: Offer) -> dict[str, Node]:
        return {"tool": one_of([tool.name]), "args": self._args[tool.pin]}

    def _call(self, tool: Offer) -> Node:
        spec = tool.listing.spec
        if spec.procedure:
            own = "idempotency_key on_group_failure"
        else:
            own = f"{'poll' if spec.effect == 'read' else 'idempotency_key'} fallback on_failure"
        more = f"for_each retry timeout requires_approval {own}"
        return self._step(tool.name, self._called(tool), more, tool.description)

    def _others(self) -> Iterator[Node]:
        expressions = closed({MORE: list_of(named(_NAME, [_SOME_TEXT]), True)})
        about = "Gives names to CEL expressions, which have sum, min, max, round and join. Their values are its output."
        yield self._step("compute", {"compute": expressions}, "for_each on_failure", about)
        for length in (_DURATION, _TIME, self._defs.reference):
            yield self._step("sleep", {"sleep": length}, "", "Waits for a duration, or until a time.")
        about = "Waits for the signal of this name, whose data is its output. ${callbacks.NAME} is a URL that sends it."
        yield self._step("wait", {"wait_for": _NAME}, "wait_timeout on_failure", about)
        if self._offers.models:
            yield from self._agents()

    def _agents(self) -> Iterator[Node]:
        actions = [tool.name for tool in self._offers.tools if _suits_an_agent(tool)]
        common = {"goal": _SOME_TEXT, "model": one_of(self._offers.models)}
        more = [
            *optional("inputs", [self._defs.any_object(_STEP + 2)]),
            *optional("session", [_SOME_TEXT], "A key. The model is told of earlier turns that had the same."),
            *optional("max_iterations", [one_of([1, 3, 5, 10, 20], "integer")], "By default 5."),
            *optional("max_writes", [one_of([0, 1, 2, 3, 5, 10], "integer")], "By default 1."),
        ]
        more, options = [self._defs.add("agent_option", item) for item in more], "timeout requires_approval on_failure"
        if actions:
            fields = {"allowed_actions": list_of([one_of(actions)], True), "output_keys": list_of([_NAME], True)}
            about = "A model chooses the calls. Its output has the output_keys."
            yield self._step("agent", {"agent": closed(common | fields, more)}, options, about)
        if actions := [name for name in actions if name != DECLINE]:
            more = [*more, *optional("allowed_actions", [list_of([one_of(actions)], True)])]
        kinds = [closed({"type": one_of(["string", "number", "boolean"])}), closed({"enum": list_of([TEXT], True)})]
        answer = {"answer": closed({"schema": either(kinds)})}
        about = "A model answers in its own words, as to summarise or classify. Its output has the answer."
        yield self._step("answering_agent", {"agent": closed(common | answer, more)}, options, about)

    def _optional_fields(self) -> Iterator[tuple[str, list[Node]]]:
        defs, level = self._defs, _STEP + 1
        for name, option, about in (
            ("when", _SOME_TEXT, "A condition. If it is false the step is skipped, and has no output."),
            ("needs", list_of([_NAME]), "Earlier steps to wait for, in place of the previous one."),
            ("retry", one_of([0, 1, 2, 3, 5, 10], "integer"), "Attempts after the first."),
            ("timeout", TEXT | {"pattern": "^([1-9]|[1-5][0-9])[sm]$"}, "For each call, like 30s or 5m."),
            ("requires_approval", {"type": "boolean"}, "Whether a person must approve it first."),
            ("idempotency_key", _SOME_TEXT, "Names the effect, so that no plan makes it twice."),
            ("on_failure", one_of(HANDLINGS), ""),
            ("outputs", defs.any_object(level), ""),
        ):
            yield name, optional(name, [option], about)
        yield "wait_timeout", optional("timeout", [_DURATION])
        about = "With rollback its writes are undone, and the plan goes on."
        yield "on_group_failure", optional("on_failure", [one_of([*HANDLINGS, ROLLBACK])], about)
        parallel = described(one_of([1, 2, 4, 8, 16, 32, 64], "integer"), "Items at a time, usually 8.")
        about = "Runs the step once for each ${item}. Its output is the list of theirs."
        lists = (defs.reference, list_of(defs.any_value(level)))
        yield "for_each", [closed({"for_each": items, "parallel": parallel}, (), about) for items in lists]
        poll = closed(
            {"until": _SOME_TEXT, "every": _DURATION, "within": _DURATION}, optional("fail_when", [_SOME_TEXT])
        )
        yield "poll", optional("poll", [poll], "Reads again until a condition over ${output.FIELD} is true.")
        known: dict[str, int] = {}
        calls = [closed(self._called(tool)) for tool in self._offers.tools if not tool.listing.spec.procedure]
        calls = [call for call in calls if level + depth_of(call, defs.nodes, known) <= DEEPEST]
        yield "fallback", optional("fallback", [either(calls)] if calls else [], "Is called if the step fails.")


def _suits_an_agent(tool: Offer) -> bool:
    """An agent sees no versions, and keeps the name `finish` and the argument `save_as` for itself."""
    name, takes = offered_as(tool.name), tool.listing.input.get("properties", ())
    return "@" not in tool.name and name != FINISH and len(name) <= 64 and "save_as" not in takes
