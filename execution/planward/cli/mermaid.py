"""A plan as a Mermaid flowchart."""

import re
from collections.abc import Iterator

from planward.cli.terminal import brief
from planward.contracts.plan import ExecutionPlan, Step
from planward.contracts.references import as_text
from planward.machine.plan.graph import Graph
from planward.text import what_it_does

_ARROWS = {"next": "-->", "jump": "-->", "otherwise": "-. otherwise .->", "fails": "-. fails .->"}


def mermaid(plan: ExecutionPlan) -> Iterator[str]:
    # Numbered, since Mermaid has keywords, such as `end`, that are fine as step ids.
    nodes = {step.step_id: f"s{position}" for position, step in enumerate(plan.steps, 1)}
    yield "flowchart TD"
    for step in plan.steps:
        yield f'    {nodes[step.step_id]}["{"<br>".join(map(_escaped, _label(step)))}"]'
    for source, target, kind in Graph(plan).edges():
        yield f"    {nodes[source]} {_ARROWS[kind]} {nodes[target] if target else 'done([end])'}"


def _label(step: Step) -> Iterator[str]:
    yield step.step_id
    yield what_it_does(step)
    if step.fallback:
        yield f"or {step.fallback.tool}"
    if step.for_each is not None:
        yield f"for each of {as_text(step.for_each)}"
    if step.when:
        yield f"when {step.when}"


def _escaped(text: str) -> str:
    return re.sub(r"[^\w .,@(){}\[\]'=!+*/:?|$-]|\$(?=\$)", lambda found: f"#{ord(found[0])};", brief(text, 60))
