"""A rig whose tools take real pydantic models, and note what they were given."""

from copy import deepcopy

import planward
from planward.contracts.controls import Controls
from planward.payloads import Redactor
from planward.tools.gate import Gate
from planward.tools.models.tool import model_tool
from planward.tools.registry import Registry
from support.rig import Rig
from support.scripted_model import Scripted

ANYTHING = {"additionalProperties": True}
SECRET = "a-credential"


class Shop(Rig):
    """`pay` takes the model, and raises `errors` in turn. `find` and `void` take anything, and `find` gives `found`."""

    def __init__(self, model, *errors, **options):
        self.errors, self.seen, self.found, self.said = list(errors), [], {"id": 1}, []
        super().__init__()
        self.deploy(model, **options)

    def deploy(self, model, controls=None, hooks=(), looks_up=ANYTHING, **policy):
        tools = [
            planward.Tool("pay", self._serve, input=model, **policy),
            planward.Tool("find", self._serve, input=looks_up, effect="read"),
            planward.Tool("void", self._serve, input=ANYTHING),
        ]
        driver = Scripted(answer=lambda request: self.said.pop(0))
        registry = Registry(tools, {}, [model_tool("default", driver, (), lambda pin: registry[pin].tool)])
        self.gate = Gate(registry, Redactor([SECRET]), Controls.model_validate(controls or {}), hooks)

    def pay(self, step=None, **args):
        """Run a plan of one call, and give that step."""
        self.submit({"tool": "pay", "args": args, **(step or {})}, plan=(plan := "pqrstu"[len(self.states)]))
        return self.run(plan).steps["1"]

    def args_of(self, purpose="call"):
        return [args for args, ctx in self.seen if ctx.purpose == purpose and (ctx.effect, purpose) != ("read", "call")]

    def _serve(self, args, ctx):
        self.seen.append((deepcopy(args), ctx))
        if ctx.effect != "read" and self.errors:
            raise self.errors.pop(0)
        return self.found if ctx.effect == "read" else {"id": len(self.seen)}
