"""Where the console draws a plan's steps."""

import random
import re
from itertools import combinations

import pytest

from planward.contracts.plan import ExecutionPlan
from planward.machine.plan.graph import Graph
from planward.previews import edges
from planward.web.console.diagram import HEIGHT, MOST_BOXES, WIDTH, draw


def drawn(*steps, look=lambda number: "same", focus=0):
    plan = ExecutionPlan.model_validate({"steps": [{"tool": "t", **step} for step in steps]})
    return draw({step.step_id: look(n) for n, step in enumerate(plan.steps)}, edges(Graph(plan.steps)), focus)


def arrows(diagram):
    names = [box.steps[0] if box.steps else "end" for box in diagram.boxes]
    return {(names[arrow.source], names[arrow.target]): arrow.kind for arrow in diagram.arrows}


def sizes(diagram):
    return [len(box.steps) for box in diagram.boxes]


def test_branches_stand_side_by_side_between_their_fork_and_their_join():
    fork, left, right, join = drawn({}, {"needs": ["1"]}, {"needs": ["1"]}, {"needs": ["2", "3"]}).boxes
    assert fork.y < left.y == right.y < join.y
    assert left.x < fork.x == join.x < right.x


def test_each_way_out_of_a_step_has_its_own_kind_of_arrow():
    diagram = drawn({"on_success": "3", "when": "true"}, {"on_failure": "4"}, {"on_success": "end"}, {})
    assert arrows(diagram) == {
        ("1", "3"): "jump",
        ("1", "2"): "otherwise",
        ("2", "3"): "next",
        ("2", "4"): "fails",
        ("3", "end"): "jump",
    }
    assert arrows(drawn({"on_success": "2", "on_failure": "2"}, {})) == {("1", "2"): "either"}


@pytest.mark.parametrize("seed", range(25))
def test_no_box_covers_another_and_no_arrow_runs_behind_one(seed):
    dice = random.Random(seed)
    steps = [{"needs": [str(m + 1) for m in range(n) if dice.random() < 0.25]} for n in range(dice.randint(1, 20))]
    diagram = drawn(*steps, look=str)
    assert len(diagram.arrows) == sum(len(step["needs"]) for step in steps)
    for one, other in combinations(diagram.boxes, 2):
        assert abs(one.x - other.x) > WIDTH or abs(one.y - other.y) > HEIGHT
    assert all(0 <= box.x <= diagram.width - WIDTH and 0 <= box.y <= diagram.height - HEIGHT for box in diagram.boxes)
    for arrow in diagram.arrows:
        uprights = [tuple(map(int, found)) for found in re.findall(r"(\d+) (\d+)V(\d+)", arrow.path)]
        for x, top, bottom in uprights:
            assert not any(box.x <= x <= box.x + WIDTH and top <= box.y <= bottom for box in diagram.boxes)
        target = diagram.boxes[arrow.target]
        assert target.x < uprights[-1][0] < target.x + WIDTH and uprights[-1][2] == target.y - 1


def test_a_long_line_is_folded_around_the_step_that_differs():
    diagram = drawn(*[{}] * 10_000, look=lambda n: "success" if n < 9000 else "failed" if n == 9000 else "pending")
    assert sizes(diagram) == [9000, 1, 999]
    assert list(arrows(diagram)) == [("1", "9001"), ("9001", "9002")]


def test_many_branches_fold_apart_from_their_fork_and_a_short_plan_not_at_all():
    assert sizes(drawn({}, *[{"needs": ["1"]}] * 500, {"needs": [str(n) for n in range(2, 502)]})) == [1, 500, 1]
    assert sizes(drawn(*[{}] * 10)) == [1] * 10


def test_a_jump_is_not_hidden_in_a_fold():
    steps = [{}] * 5 + [{"on_failure": "12"}] + [{}] * 4 + [{"on_success": "end"}, {}]
    assert arrows(drawn(*steps))["1", "12"] == "fails"
    assert sizes(drawn(*steps)) == [6, 5, 1, 0]


@pytest.mark.parametrize("focus", [0, 500, 999])
def test_what_cannot_be_folded_is_drawn_around_the_focus(focus):
    diagram = drawn(*[{}] * 1000, look=str, focus=focus)
    assert len(diagram.boxes) <= MOST_BOXES and sum(sizes(diagram)) == 1000
    assert [str(focus + 1)] in [box.steps for box in diagram.boxes]


def test_a_refused_plan_is_drawn_without_its_impossible_edges():
    diagram = drawn({"needs": ["2"], "on_failure": "nowhere"}, {"needs": ["1"], "on_success": "1"}, {"id": "1"})
    assert sizes(diagram) == [1, 1] and all(arrow.source < arrow.target for arrow in diagram.arrows)
