import re

import pytest

import planward
from planward import PlanwardError
from planward.contracts.conditions import BadCondition, bounded_expression
from planward.contracts.controls import Controls
from planward.contracts.limits import Limits
from planward.contracts.references import BadReference, resolve_key
from planward.contracts.soundness import parse_plan
from planward.machine.ports import Refusal
from planward.payloads import Redactor
from planward.settings import load_config, load_limits
from planward.tools.gate import Gate
from planward.tools.registry import Registry

STEP = {"tool": "t"}


def nested(levels):
    return [nested(levels - 1)] if levels else 0


def gate_with(call=lambda args, ctx: None, **limits):
    return Gate(Registry([planward.Tool("t", call, input={})], {}), Redactor([]), Controls(limits=limits))


def test_the_manual_states_every_limit_with_its_default_and_ceiling(pytestconfig):
    page = (pytestconfig.rootpath / "docs/reference/limits.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| (\S+) \| (\S*) ?\|", page, re.MULTILINE)
    defaults, ceilings = ({row[0]: re.sub("[`,]", "", row[n]) for row in rows if row[n]} for n in (1, 2))

    assert defaults.keys() == Limits.model_fields.keys()
    assert Limits(**defaults).model_dump() == Limits().model_dump()
    for name, ceiling in Limits(**ceilings).model_dump(include=set(ceilings)).items():
        with pytest.raises(ValueError, match=name):
            Limits(**{name: ceiling + 1})


@pytest.mark.parametrize("load", [load_limits, lambda path: load_config(path).gate.limits()])
def test_limits_come_from_the_configuration(load, tmp_path, monkeypatch):
    monkeypatch.setenv("STEPS", "7")
    (path := tmp_path / "c").write_text("limits:\n  steps: ${env.STEPS}\n  plan_size: 2 MB\n  depth:")
    assert (load(path).steps, load(path).plan_size, load(path).depth) == (7, 2_000_000, 100)
    for written, why in {"depth: 151": "past 150", "plan_size: big": "not a size", "step: 1": '"steps"'}.items():
        path.write_text(f"limits: {{{written}}}")
        with pytest.raises(PlanwardError, match=rf"c: limits\.\w+: .*{why}"):
            load(path)


@pytest.mark.parametrize(
    ("limit", "exactly", "plan", "code"),
    [
        ("steps", 10_001, {"steps": [STEP] * 10_001}, "invalid_plan"),
        ("depth", 150, {"steps": [STEP], "inputs": {"a": nested(148)}}, "invalid_plan"),
        ("plan_size", 2034, {"steps": [STEP], "goal": "é" * 1000}, "too_large"),
    ],
    ids=["steps", "depth", "size"],
)
def test_a_plan_at_a_limit_passes_and_can_always_be_read_again(limit, exactly, plan, code):
    stored = parse_plan(plan, limits=Limits(**{limit: exactly}))
    assert planward.ExecutionPlan.model_validate(stored.content()) == stored
    with pytest.raises(PlanwardError, match=f"{exactly - 1:,}") as caught:
        parse_plan(plan, limits=Limits(**{limit: exactly - 1}))
    assert caught.value.code == code


def test_a_reply_past_a_limit_is_invalid_output(perform):
    def fill(args, ctx):
        return nested(args["levels"]) if "levels" in args else "x" * (ctx.max_output_bytes - 2 + args["over"])

    gate = gate_with(fill, output_size="2MB", depth=10)
    calls = ({"over": 0}, {"over": 1}, {"levels": 10}, {"levels": 11})
    assert [perform(gate, "t", args).kind for args in calls] == ["success", "invalid_output"] * 2


def test_the_cost_of_a_condition():
    plan = parse_plan({"steps": [STEP | {"when": "1" + "+1" * 990 + " > 0"}] * 2})
    found = gate_with(steps=1).inspect(plan, None, None, dict)
    assert [problem.path for problem in found.problems] == ["steps", "steps[0].when", "steps[1].when"]
    gate = gate_with(condition_length=2000, condition_time="50ms")
    assert not gate.inspect(plan, None, None, dict).problems and gate.holds(plan.steps[0].when, {})
    with pytest.raises(Refusal, match=r"0\.05 s \(limits\.condition_time\)"):
        gate.holds("${a}.all(x, ${a}.all(y, x + y >= 0))", {"a": list(range(20_000))})


def test_references_to_one_large_value_cannot_fill_the_memory():
    scope = {"a": "x" * 9_000_000}
    with pytest.raises(BadReference, match="come to more than"):
        resolve_key("${a}${a}", scope)
    with pytest.raises(BadCondition, match="come to more than"):
        bounded_expression("${a} == ${a}").holds(scope)
