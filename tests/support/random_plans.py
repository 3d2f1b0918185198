"""Plans for the simulation. Each write has a `ref` of its own, except those that share an idempotency key."""

from support.rig import POLICIES

_TOOLS = [tool for tool in POLICIES if not tool.startswith(("t.undo", "t.find")) or tool == "t.findable"]
_WRITES = [tool for tool in _TOOLS if tool != "t.read"]


def random_plan(dice, name):
    steps = [_step(dice, name, f"s{n}") for n in range(dice.randint(1, 4))]
    return {"steps": steps, "on_failure": dice.choice(["escalate", "stop", "rollback"])}


def _step(dice, plan, name):
    tool = dice.choice(_TOOLS)
    step = {"step_id": name, "tool": tool, "args": {"ref": f"{plan}-{name}"}, "retry": dice.randint(0, 3)}
    step["on_failure"] = dice.choice([None, None, None, "stop", "continue", "escalate"])
    step["requires_approval"] = dice.random() < 0.1
    if tool == "t.named" or dice.random() < 0.25:
        step |= {"args": {"ref": f"shared-{tool}"}, "idempotency_key": "k"}
    if tool in _WRITES and dice.random() < 0.25:
        # The same ref: if both the step and its fallback take effect, that counts as twice.
        step["fallback"] = {"tool": dice.choice(_WRITES), "args": step["args"] | {"n": 9}}
    return step
