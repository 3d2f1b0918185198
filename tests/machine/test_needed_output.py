"""What the rest of a plan reads of the output of a step that a person marks as done."""

import pytest

from planward import PlanwardError
from planward.machine.plan.needed import needs_of, unmet
from support.rig import Rig, step


def reads(name, text, **fields):
    return step(name, "t.read", **fields) | {"args": {"ref": text}}


def needs(rig, job, *undo_reads):
    found = rig.decide("p", lambda tx: needs_of(tx.state, tx.state.jobs[job], undo_reads))
    return {need.name: (need.who, need.is_certain) for need in found}, found


def test_later_steps_outputs_and_the_undo_are_named():
    rig = Rig()
    rig.submit(
        step("pay"),
        reads("mail", "${steps.pay.output.id} ${steps.pay.status}"),
        reads("maybe", "${steps.pay.output.fee.cents}", when="${steps.pay.output.big}"),
        reads("each", "${item.sku}", for_each="${steps.pay.output.lines}"),
        {"step_id": "group", "steps": [reads("inner", "${steps.pay.output.id}")]},
        outputs={"url": "${steps.pay.output.links[0]}"},
    )
    named, found = needs(rig, "pay", "id", "token")
    assert named == {
        "output.id": ("step mail, step group, the undo", True),
        "output.big": ("step maybe", False),
        "output.fee.cents": ("step maybe", False),
        "output.lines": ("step each", True),
        "output.lines[*].sku": ("step each", False),
        "output.links[0]": ("the plan's outputs", True),
        "output.token": ("the undo", False),
    }
    given = {"id": None, "big": False, "fee": {"cents": 0}, "lines": [{"sku": 1}, {}], "links": [""], "token": 1}
    assert list(map(str, unmet(found, given))) == ["output.lines[*].sku is missing. It is needed by step each."]


def test_an_item_and_a_groups_last_step_are_read_through_their_leader():
    rig = Rig()
    rig.submit(
        {"step_id": "all", "for_each": [1, 2], "steps": [step("pay")]},
        reads("first", "${steps.all.output[0].first}"),
        reads("each", "${item.id}", for_each="${steps.all.output}"),
    )
    rig.wake("all")
    first, second = rig.decide("p", lambda tx: [job.id for job in tx.state.jobs if job.id.endswith("pay")])
    assert list(needs(rig, first)[0]) == ["output.first", "output.id"]
    assert list(needs(rig, second)[0]) == ["output.id"]


@pytest.mark.parametrize("accepted", [None, {"id": "a"}])
def test_only_an_output_that_is_sure_to_fail_the_plan_is_refused(accepted):
    rig = Rig()
    rig.submit(step("pay"), reads("mail", "${steps.pay.output.id}"), reads("x", "${steps.pay.output.x}", when="false"))
    rig.play("timeout")
    rig.ran_out()
    with pytest.raises(PlanwardError, match=r"output\.id is missing\. It is needed by step mail"):
        rig.resolve("done", output={"ID": "a"})
    rig.resolve("done", output=accepted)
    assert rig.open_cases() == []
