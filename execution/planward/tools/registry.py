"""The tools that a worker has, by name and version, with the operator's settings laid over their own."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from functools import cached_property

from planward.contracts.errors import Location, PlanwardError, Problem, did_you_mean, quoted
from planward.contracts.plan import Procedure
from planward.contracts.policy import Lookup, ToolPolicy, Undo, Verify
from planward.contracts.references import texts_in
from planward.contracts.values import Json, encode
from planward.machine.tool_spec import Backoff, Listing, ToolSpec, matches, name_of, natural, version_of
from planward.tools import procedures
from planward.tools.analysis.outlines import Outline, of_schema
from planward.tools.analysis.outputs import output_schema
from planward.tools.declaration import Tool
from planward.tools.procedures import ProcedureTool
from planward.tools.schemas import has_field


@dataclass(frozen=True)
class Registered:
    tool: Tool
    policy: ToolPolicy
    listing: Listing | None = None  # if it is another worker's

    @property
    def pin(self) -> str:
        return f"{self.tool.name}@{self.tool.version}"

    @property
    def procedure(self) -> Procedure | None:
        return self.tool.body if isinstance(self.tool, ProcedureTool) else None

    @cached_property
    def takes(self) -> Outline:
        return of_schema(self.tool.input.json_schema())

    @cached_property
    def gives(self) -> Outline:
        return of_schema(self.output_schema)

    @cached_property
    def output_schema(self) -> dict[str, Json] | None:
        return self.listing.output if self.listing else output_schema(self.tool)

    def matches(self, pattern: str) -> bool:
        return matches(self.pin, pattern)

    def companions(self) -> dict[str, Lookup | Verify | Undo]:
        """This tool's lookup, verify and undo, where it has them. A read has none."""
        policy = self.policy
        named = {"lookup": policy.lookup, "verify": policy.verify, "undo": policy.undo}
        return {role: call for role, call in named.items() if call and policy.effect != "read"}

    def sensitive(self) -> tuple[str, ...]:
        """The names of the fields that people are not shown."""
        return tuple(sorted({*self.policy.sensitive, *self.tool.secret_fields}))

    def literal_problems(self, template: Json) -> Iterator[Problem]:
        """What is wrong with arguments, as far as can be told before their references have values."""
        open_places = {location for location, _ in texts_in(template)}
        around = {outer for place in open_places for outer in _prefixes(place)}
        for violation in self.tool.input.violations(template):
            is_open = violation.location in around or not open_places.isdisjoint(_prefixes(violation.location))
            if violation.of_names or not is_open:
                yield Problem(violation.location, violation.message)


def _prefixes(location: Location) -> Iterator[Location]:
    return (location[:length] for length in range(len(location) + 1))


class Registry:
    def __init__(self, tools: Iterable[Tool], settings: Mapping[str, ToolPolicy], models: Iterable[Tool] = ()) -> None:
        """`models` are there for agent steps to ask. No plan can call one, and `settings` do not apply to them."""
        self.models = {entry.pin: entry for entry in (Registered(model, model.policy) for model in models)}
        self._versions: dict[str, dict[str, Registered]] = defaultdict(dict)
        self.procedure_outputs: dict[str, Outline] = {}  # by pin, as checks work them out
        self.outputs_may_change = False  # a hook has the last word on them, so their schemas prove nothing
        self._whole: Registry | None = None
        self._shows: Callable[[Registered], bool] = lambda entry: True
        problems = []
        for tool in sorted(set(tools), key=lambda tool: (tool.name, natural(tool.version))):
            if tool.version in self._versions[tool.name]:
                problems.append(Problem((), f"Two tools are named {tool.name}@{tool.version}."))
            self._versions[tool.name][tool.version] = _configured(tool, settings)
        for pattern in settings:
            problems += (Problem(("tools", pattern), message) for message in self.unmatched(pattern))
        for entry in self:
            problems += (problem.under("tools", entry.tool.name) for problem in self._policy_problems(entry))
            if isinstance(entry.tool, ProcedureTool):
                given = {
                    name
                    for key in (entry.tool.name, entry.pin)
                    if key in settings
                    for name in settings[key].model_fields_set
                }
                problems += (one.under("tools", entry.tool.name) for one in procedures.misplaced(entry.tool, given))
                problems += (Problem(("procedures", entry.tool.name), why) for why in self._classify(entry.tool, entry))
        if problems:
            raise PlanwardError.listing("invalid_config", problems)
        self._specs = {entry.pin: self.spec_of(entry) for entry in (*self, *self.models.values())}

    def __iter__(self) -> Iterator[Registered]:
        return (entry for versions in self._versions.values() for entry in versions.values() if self._shows(entry))

    def __getitem__(self, wanted: str) -> Registered:
        if entry := self.find(wanted) or self.models.get(wanted):
            return entry
        raise KeyError(wanted)

    def find(self, wanted: str) -> Registered | None:
        """`name@version`, or for a bare name the highest version that is not deprecated, if there is one."""
        name, at, version = wanted.partition("@")
        versions = self._versions.get(name, {})
        if at or not versions:
            found = versions.get(version)
        elif len(versions) == 1:
            [found] = versions.values()
        else:
            found = ([entry for entry in versions.values() if not entry.policy.deprecated] or [*versions.values()])[-1]
        return found if found and self._shows(found) else None

    def showing(self, shows: Callable[[Registered], bool]) -> "Registry":
        """For checking a principal's plan: the tools that it may not call are neither found nor suggested."""
        part = copy(self)
        part._whole, part._shows = self.whole, shows  # noqa: SLF001
        return part

    @property
    def whole(self) -> "Registry":
        """For the calls that the operator has written: a procedure's steps, and verifications."""
        return self._whole or self

    def spec(self, pin: str) -> ToolSpec | None:
        return self._specs.get(pin)

    def with_others(self, listings: Mapping[str, Listing]) -> "Registry":
        """These tools and other workers', which a plan can be checked against though they cannot be called here."""
        joined = copy(self)
        joined.models, joined._specs, joined._versions = dict(self.models), dict(self._specs), defaultdict(dict)
        joined.procedure_outputs, others = {}, []
        for pin in listings.keys() - self._specs.keys():
            joined._specs[pin], entry = listings[pin].spec, _stand_in(pin, listings[pin])
            if pin.startswith("model:"):
                joined.models[pin] = entry
            else:
                others.append(entry)
        for entry in sorted((*self, *others), key=lambda entry: natural(entry.tool.version)):
            joined._versions[entry.tool.name][entry.tool.version] = entry
        return joined

    def not_found(self, wanted: str) -> str:
        name, _, version = wanted.partition("@")
        if name.startswith("model:"):
            return f"There is no tool {quoted(name)}. A model is declared under models, and only agent steps ask it."
        if versions := [entry.tool.version for entry in self._versions.get(name, {}).values() if self._shows(entry)]:
            return f"{name} has no version {quoted(version)}. It has {', '.join(versions)}."
        return f"There is no tool {quoted(name)}.{did_you_mean(name, self.names())}"

    def names(self) -> set[str]:
        """The shortest for each tool, or with the version where the bare name means one that is not shown."""
        return {entry.tool.name if self.find(entry.tool.name) else entry.pin for entry in self}

    def unmatched(self, pattern: str) -> list[str]:
        """An error message if the pattern matches no tool, since a typo would silently switch a safeguard off."""
        return [] if any(entry.matches(pattern) for entry in self) else [self.not_found(pattern)]

    def _classify(self, tool: ProcedureTool, entry: Registered) -> list[str]:
        """Give a procedure its effect class, or say why it has none."""
        try:
            reads = tool.only_reads(lambda name: self[name].tool, lambda name: self[name].policy.effect == "read")
        except KeyError as error:
            return [self.not_found(error.args[0])]
        except ValueError as error:
            return [str(error)]
        policy = entry.policy.model_copy(update={"effect": "read" if reads else "write"})
        self._versions[tool.name][tool.version] = Registered(tool, policy)
        return []

    def _policy_problems(self, entry: Registered) -> Iterator[Problem]:
        if (effect := entry.policy.effect) not in entry.tool.effects:
            yield Problem(("effect",), f"{effect} cannot be true of it. Make it {' or '.join(entry.tool.effects)}.")
        for position, path in enumerate(entry.policy.same_if or ()):
            if not has_field(entry.tool.input, path.split("."), in_every_item=True):
                hint = did_you_mean(path, entry.tool.input.json_schema().get("properties", ()))
                yield Problem(("same_if", position), f"{entry.tool.name} has no argument {quoted(path)}.{hint}")
        for role, call in entry.companions().items():
            companion = self.find(call.tool)
            if companion is None:
                yield Problem((role, "tool"), self.not_found(call.tool))
            elif companion.procedure:
                yield Problem((role, "tool"), f"A {role} is one call, and {call.tool} is a procedure.")
            elif role != "undo" and companion.policy.effect != "read":
                yield Problem((role, "tool"), f"A {role} only reads, and {call.tool} does not have effect: read.")
            else:
                yield from (problem.under(role, "args") for problem in companion.literal_problems(call.args))
        if (old := entry.policy.deprecated) and old.replacement and not self.find(old.replacement):
            yield Problem(("deprecated", "replacement"), self.not_found(old.replacement))

    def spec_of(self, entry: Registered) -> ToolSpec:
        policy = entry.policy
        pins = {role: self[call.tool].pin for role, call in entry.companions().items()}
        tenant_rate = policy.per_tenant.rate_limit
        return ToolSpec(
            effect=policy.effect,
            backoff=Backoff().but(policy.retry),
            timeout=policy.timeout.total_seconds(),
            key_ttl=policy.key_ttl.total_seconds(),
            max_wait=policy.max_wait.total_seconds(),
            breaker_failures=policy.breaker.failures,
            breaker_cooldown=policy.breaker.cooldown.total_seconds(),
            lookup=pins.get("lookup"),
            settle=policy.lookup.settle.total_seconds() if policy.lookup else 0,
            verify=pins.get("verify"),
            verify_within=policy.verify.within.total_seconds() if policy.verify else 0,
            undo=pins.get("undo"),
            approval_timeout=policy.approval_timeout.total_seconds() if policy.approval_timeout else None,
            rate=policy.rate_limit.calls if policy.rate_limit else None,
            rate_period=policy.rate_limit.period.total_seconds() if policy.rate_limit else 0,
            concurrency=policy.concurrency,
            sensitive=entry.sensitive(),
            queue=policy.queue,
            verify_every=policy.verify.every.total_seconds() if policy.verify and policy.verify.every else None,
            procedure=entry.tool.text if isinstance(entry.tool, ProcedureTool) else None,
            procedure_input=encode(entry.tool.input.json_schema()) if entry.procedure else None,
            tenant_rate=tenant_rate.calls if tenant_rate else None,
            tenant_rate_period=tenant_rate.period.total_seconds() if tenant_rate else 0,
            tenant_concurrency=policy.per_tenant.concurrency,
        )


def _stand_in(pin: str, listing: Listing) -> Registered:
    def call(*_: object) -> None:
        raise AssertionError(f"{pin} is another worker's.")

    policy: dict[str, Json] = {"deprecated": listing.deprecated, "effect": listing.spec.effect}
    tool = Tool("other", call, input=listing.input, version=version_of(pin), **policy)
    settings = tool.policy
    if text := listing.spec.procedure:
        tool = ProcedureTool("other", Procedure.model_validate_json(text), listing.input, tool.version)
    tool.name = name_of(pin)  # set afterwards, since Tool would refuse a model's name
    return Registered(tool, settings, listing)


def _configured(tool: Tool, settings: Mapping[str, ToolPolicy]) -> Registered:
    """Globs apply in the order written, then the tool's name, then its name and version."""
    entry = Registered(tool, tool.policy)
    for pattern in sorted(filter(entry.matches, settings), key=lambda p: (p == entry.pin, p == tool.name)):
        given = {name: getattr(settings[pattern], name) for name in settings[pattern].model_fields_set}
        if isinstance(tool, ProcedureTool):  # a glob is meant for the tools beside it
            given = {name: value for name, value in given.items() if name in procedures.KEYWORDS}
        entry = Registered(tool, entry.policy.model_copy(update=given))
    return entry
