"""The tools that a schema offers to a planner, and what it is told of each."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from planward.contracts.errors import PlanwardError, did_you_mean, quoted
from planward.machine.tool_spec import Listing, matches, name_of
from planward.tools.registry import Registry
from planward.tools.schemas.choices import outline

_EFFECTS = {
    "read": "it changes nothing",
    "idempotent": "it changes something, and a repeat changes nothing more",
    "keyed": "it changes something",
    "write": "it changes something",
}


class Offer(NamedTuple):
    pin: str
    name: str  # the shortest that means this version
    listing: Listing

    @property
    def description(self) -> str:
        listing, spec = self.listing, self.listing.spec
        if listing.output:
            output = outline(listing.output, listing.output)
        elif outputs := spec.procedure and json.loads(spec.procedure).get("outputs"):
            output = f"{{{', '.join(outputs)}}}"
        else:
            output = "not declared"
        effect = f"Effect: {spec.effect} ({_EFFECTS[spec.effect]}{', and a rollback undoes it' * bool(spec.undo)})."
        return f"{listing.description}\n{effect}\nOutput: {output}".strip()


class Offers(NamedTuple):
    tools: list[Offer]
    models: list[str]  # that an agent step can name


def offers(catalog: Mapping[str, Listing], only: Sequence[str] = (), principal: str | None = None) -> Offers:
    """The tools that are not deprecated, that match a glob if there are any, and that the principal may call."""
    models = sorted(name_of(pin).removeprefix("model:") for pin in catalog if pin.startswith("model:"))
    tools = {
        pin: tool
        for pin, tool in sorted(catalog.items())
        if not (pin.startswith("model:") or tool.deprecated)
        if principal is None or tool.is_open_to(principal)
    }
    for glob in only:
        if not any(matches(pin, glob) for pin in tools):
            hint = did_you_mean(glob, map(name_of, tools))
            raise PlanwardError("invalid_input", f"No tool on offer matches {quoted(glob)}.{hint}")
    # A bare name means the highest version of all, which need not be on offer.
    versions = Counter(map(name_of, catalog))
    rivals = Registry([], {}).with_others({pin: tool for pin, tool in catalog.items() if versions[name_of(pin)] > 1})
    chosen = [
        Offer(pin, pin if (meant := rivals.find(name_of(pin))) and meant.pin != pin else name_of(pin), tool)
        for pin, tool in tools.items()
        if not only or any(matches(pin, glob) for glob in only)
    ]
    return Offers(chosen, models)
