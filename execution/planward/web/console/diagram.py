"""Where the boxes and arrows of a plan's graph go, from the top down. Places are in pixels."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from planward.previews import Edge

WIDTH, HEIGHT = 196, 62
MOST_BOXES = 30

_UNFOLDED = 10  # a plan of up to so many steps is drawn in full
_SHORTEST_FOLD = 3
_ACROSS, _DOWN, _LANE, _MARGIN = 18, 34, 8, 6


@dataclass
class Box:
    """One step, or several that are listed one after another. With none it is the plan's end."""

    steps: Sequence[str]
    x: int = 0
    y: int = 0


class Arrow(NamedTuple):
    """`x` and `y` are the place for its label."""

    source: int
    target: int
    kind: str
    path: str
    x: int
    y: int


class Diagram(NamedTuple):
    boxes: list[Box]
    arrows: list[Arrow]
    width: int
    height: int
    box_size: tuple[int, int] = (WIDTH, HEIGHT)


def draw(looks: Mapping[str, object], edges: Iterable[Edge], focus: int = 0) -> Diagram:
    """`looks` has the steps in listed order. In a long plan, neighbours that look the same may share a box.

    If that leaves too many, only those around the step number `focus` keep theirs.
    """
    place = {step_id: position for position, step_id in enumerate(looks)}
    # A refused plan may have edges that lead back, or nowhere.
    edges = [edge for edge in edges if not edge.target or place.get(edge.target, -1) > place[edge.source]]
    boxes = [Box(steps) for steps in _around(_folded(looks, edges), focus)]
    number: dict[str | None, int] = {step_id: index for index, box in enumerate(boxes) for step_id in box.steps}
    if any(edge.target is None for edge in edges):
        number[None] = len(boxes)
        boxes.append(Box([]))
    links: dict[tuple[int, int], str] = {}
    for source, target, kind in edges:
        if (pair := (number[source], number[target]))[0] != pair[1]:
            links[pair] = kind if links.get(pair, kind) == kind else "either"
    return _lay_out(boxes, links)


def _folded(looks: Mapping[str, object], edges: list[Edge]) -> list[list[str]]:
    """Steps share a box if they run in a line or side by side, so that no branch or jump is hidden in it."""
    if len(looks) <= _UNFOLDED:
        return [[step_id] for step_id in looks]
    before: defaultdict[str | None, set[object]] = defaultdict(set)
    after: defaultdict[str, set[object]] = defaultdict(set)
    for source, target, kind in edges:
        before[target].add((source, kind))
        after[source].add((target, kind))
    runs, shape = [[next(iter(looks))]], None
    for one, other in pairwise(looks):
        in_line = after[one] == {(other, "next")} and before[other] == {(one, "next")}
        abreast = before[one] == before[other] and after[one] == after[other]
        if looks[one] == looks[other] and (in_line or abreast) and shape in (None, in_line):
            runs[-1].append(other)
            shape = in_line
        else:
            runs.append([other])
            shape = None
    return [steps for run in runs for steps in ([run] if len(run) >= _SHORTEST_FOLD else [[one] for one in run])]


def _around(groups: list[list[str]], focus: int) -> list[list[str]]:
    if len(groups) <= MOST_BOXES:
        return groups
    kept, numbers = MOST_BOXES // 2, [index for index, group in enumerate(groups) for _ in group]
    first = max(0, min(numbers[focus] - 2, len(groups) - kept))
    earlier, later = ([one for group in part for one in group] for part in (groups[:first], groups[first + kept :]))
    return [group for group in (earlier, *groups[first : first + kept], later) if group]


def _lay_out(boxes: list[Box], links: dict[tuple[int, int], str]) -> Diagram:
    """An arrow that passes a row has a lane of its own in it, so that it never runs behind a box."""
    depth = [0] * len(boxes)
    for source, target in sorted(links):
        depth[target] = max(depth[target], depth[source] + 1)
    # What takes room in a row is a box, or a lane. Arrows of one kind to one box share their lanes.
    rows: list[dict[object, list[object]]] = [{} for _ in range(max(depth) + 1)]
    for index in range(len(boxes)):
        rows[depth[index]][index] = []
    routes = {}
    for (source, target), kind in links.items():
        lanes = [(target, kind, row) for row in range(depth[source] + 1, depth[target])]
        routes[source, target] = route = [source, *lanes, target]
        for row, (upper, lower) in enumerate(pairwise(route), depth[source] + 1):
            rows[row].setdefault(lower, []).append(upper)
    middle: dict[object, float] = {}
    for things in rows:
        middle |= _placed(
            {thing: fmean(middle[one] for one in above) if above else 0 for thing, above in things.items()}
        )
    left = min(x - _width(thing) / 2 for thing, x in middle.items()) - _MARGIN
    across = {thing: round(x - left) for thing, x in middle.items()}
    for index, box in enumerate(boxes):
        box.x, box.y = across[index] - WIDTH // 2, _MARGIN + depth[index] * (HEIGHT + _DOWN)
    arrows = [_arrow(pair, links[pair], [across[one] for one in routes[pair]], boxes[pair[0]].y) for pair in links]
    width = max(x + _width(thing) // 2 for thing, x in across.items()) + _MARGIN
    return Diagram(boxes, arrows, width, max(box.y for box in boxes) + HEIGHT + _MARGIN)


def _placed(preferred: dict[object, float]) -> dict[object, float]:
    """The x of each box or lane in a row: no overlaps, and on average at their preferred places."""
    places: dict[object, float] = {}
    free = float("-inf")
    for thing in sorted(preferred, key=preferred.__getitem__):
        places[thing] = max(preferred[thing], free + _width(thing) / 2)
        free = places[thing] + _width(thing) / 2 + _ACROSS
    # Lanes give way to boxes, which keeps a line of steps straight.
    shift = fmean([places[thing] - preferred[thing] for thing in places if isinstance(thing, int)])
    return {thing: x - shift for thing, x in places.items()}


def _width(thing: object) -> int:
    return WIDTH if isinstance(thing, int) else _LANE


def _arrow(pair: tuple[int, int], kind: str, xs: list[int], top: int) -> Arrow:
    # It leaves and enters a box on the side that it heads for, which keeps it apart from the others.
    reach = WIDTH // 3
    leave, enter = (max(-reach, min(reach, (far - near) // 2)) for near, far in (xs[:2], xs[:-3:-1]))
    xs = [xs[0] + leave, *xs[1:-1], xs[-1] + enter]
    y = top + HEIGHT
    path = f"M{xs[0]} {y}"
    for number, (upper, lower) in enumerate(pairwise(xs), 2):
        bend = y + _DOWN // 2
        path += f"C{upper} {bend} {lower} {bend - 6} {lower} {y + _DOWN - 7}"
        y += _DOWN + HEIGHT
        path += f"V{y if number < len(xs) else y - HEIGHT - 1}"
    return Arrow(*pair, kind, path, (xs[0] + xs[1]) // 2, top + HEIGHT + _DOWN // 2)
