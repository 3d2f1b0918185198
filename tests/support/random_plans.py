"""Plans for the simulation. Each write has a `ref` of its own, except those that share an idempotency key."""

from support.rig import POLICIES
from support.scripted_model import calling

_TOOLS = [tool for tool in POLICIES if tool not in ("t.undo", "t.undo_once", "t.find")]
_WRITES = [tool for tool in _TOOLS if tool != "t.read"]
PROCEDURES = {
    "t.procedure": {
        "steps": [{"tool": tool, "args": {"ref": f"${{inputs.ref}}-{tool}"}} for tool in ("t.findable", "t.write")],
        "outputs": {"ref": "${inputs.ref}"},
    }
}


def random_plan(dice, name):
    return {
        "steps": _steps(dice, name, 5),
        "on_failure": dice.choice(["escalate", "escalate", "stop", "rollback"]),
        "deadline": dice.choice([None] * 6 + [20, 1000]),
        "outputs": dice.choice([None] * 4 + [{"last": "${steps.s0.output}"}, {"odd": "${steps.s0.output.missing}"}]),
    }


def with_items_first(dice, plan, name):
    """The plan, after a group of writes that rolls back."""
    tools = dice.choices([tool for tool in _WRITES if tool != "t.named"], k=3)
    steps = [
        {"step_id": f"s{n}", "tool": tool, "args": {"ref": f"{name}-g-${{item}}-{n}"}} for n, tool in enumerate(tools)
    ]
    dice.choice([lambda *_: None, _add_needs])(dice, steps)
    return plan | {
        "steps": [{"step_id": "g", "for_each": [0, 1], "steps": steps, "on_failure": "rollback"}, *plan["steps"]]
    }


def _steps(dice, plan, most):
    """`plan` begins their refs."""
    steps = [_step(dice, plan, f"s{n}") for n in range(dice.randint(1, most))]
    dice.choice([lambda *_: None, _add_needs, _add_jumps])(dice, steps)
    return steps


def _group(dice, plan, name):
    group, ref = (
        {"on_failure": dice.choice([None, "stop", "continue", "escalate", *["rollback"] * 4])},
        f"{plan}-{name}",
    )
    if "${item}" not in ref and dice.random() < 0.6:
        group |= {"for_each": list(range(dice.randint(0, 3))), "parallel": dice.randint(1, 3)}
        ref += "-${item}"
    if dice.random() < 0.25:
        return group | {"tool": "t.procedure", "args": {"ref": ref}, "requires_approval": dice.random() < 0.2}
    group |= {
        "steps": _steps(dice, ref, 3),
        "outputs": dice.choice([None] * 5 + [{"odd": "${steps.s0.output.missing}"}]),
    }
    if dice.random() < 0.2:
        group["fallback"] = {"tool": dice.choice(_WRITES), "args": {"ref": f"{ref}-instead"}}
    return group


def _step(dice, plan, name):
    step = {"step_id": name, "on_failure": dice.choice([None, None, None, "stop", "continue", "escalate"])}
    step["when"] = dice.choice([None] * 12 + ["true", "false", "1 / 0 > 0"])
    if dice.random() < 0.2 and plan.count("-s") < 2:
        return step | _group(dice, plan, name)
    if dice.random() < 0.05:
        poll = {"until": dice.choice(["true", "false"]), "every": 5, "within": 12}
        return step | dice.choice(
            [{"compute": {"n": "1 + 1"}}, {"tool": "t.read", "args": {"ref": plan}, "poll": poll}]
        )
    if dice.random() < 0.12:
        return step | dice.choice([{"sleep": 5}, {"wait_for": "go"}, {"wait_for": "go", "timeout": 30}])
    if dice.random() < 0.15:
        actions = dice.sample([tool for tool in _TOOLS if tool != "t.named"] + list(PROCEDURES), 2)
        bounds = {
            "max_iterations": dice.randint(1, 4),
            "max_writes": dice.randint(0, 2),
            "mode": dice.choice(["explore", "leaf"]),
        }
        if dice.random() < 0.5:
            bounds |= {"answer": dice.choice([None, {}]), "session": "chat"}
        rules = {"ref": {"action": actions[0], "path": dice.choice(["ref", "ref", "nothing"])}}
        return step | {"agent": {"goal": f"{plan}-{name}", "allowed_actions": actions, "output_rules": rules, **bounds}}
    tool = dice.choice(_TOOLS)
    step |= {"tool": tool, "args": {"ref": f"{plan}-{name}"}, "retry": dice.randint(0, 3)}
    step["requires_approval"] = dice.random() < 0.1
    if tool == "t.named" or dice.random() < 0.2:
        step |= {"args": {"ref": f"shared-{tool}"}, "idempotency_key": "k"}
    elif "${item}" not in plan and dice.random() < 0.25:
        step |= {"for_each": list(range(dice.randint(0, 4))), "parallel": dice.randint(1, 3)}
        step["args"]["ref"] += "-${item}"
    if tool in _WRITES and dice.random() < 0.25:
        # The same ref: if both the step and its fallback take effect, that counts as twice.
        step["fallback"] = {"tool": dice.choice(_WRITES), "args": step["args"] | {"n": 9}}
    return step


def random_reply(dice, request):
    """A model that repeats itself, finishes early, babbles, and asks for tools that it was not offered."""
    goal = request.messages[1]["content"].rpartition("Goal: ")[2].split()[0]
    names = [tool["name"] for tool in request.tools] * 3 + ["t__undo"]
    calls = [
        (name, {"ref": f"{goal}-{name}-{dice.randint(0, 1)}"}) for name in dice.choices(names, k=dice.randint(0, 3))
    ]
    calls = [(name, {"answer": "So.", "reason": "No."} if name in ("finish", "decline") else a) for name, a in calls]
    return calling(*calls, stop=dice.choice(["done"] * 8 + ["cut_off"]))


def _add_needs(dice, steps):
    for position, step in enumerate(steps):
        earlier = [other["step_id"] for other in steps[:position]]
        step["needs"] = dice.sample(earlier, dice.randint(0, min(2, position)))


def _add_jumps(dice, steps):
    def later(position):
        return dice.choice(["end", *(step["step_id"] for step in steps[position + 1 :])])

    for position, step in enumerate(steps[:-1]):
        if dice.random() < 0.2:
            step["on_success"] = later(position)
        if dice.random() < 0.4:
            handler = dice.randrange(position + 1, len(steps))
            step["on_failure"], steps[handler - 1]["on_success"] = steps[handler]["step_id"], later(handler - 1)
