"""An idempotency key finds its effect after an amendment, a fallback or a deploy, and no other."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

import planward
from planward.contracts.controls import Controls
from planward.payloads import Redactor
from planward.tools.gate import Gate
from planward.tools.registry import Registry
from support.rig import Rig
from support.scripted_model import FINISH, calling
from support.shop import ANYTHING, Shop

ORDER = {"order": 1, "cents": 100}
CARD = {"tool": "card", "args": ORDER}
CARD_OR_BANK = CARD | {"fallback": {"tool": "bank", "args": ORDER}}


class Payments(Rig):
    """`card` raises `errors` in turn."""

    def __init__(self, *errors, **bank):
        self.made, self.errors = [], list(errors)
        card = planward.Tool("card", self.card, input=ANYTHING, idempotency_key="${args.order} ${args.cents}")
        tools = [card, planward.Tool("bank", self.bank, input=ANYTHING, **bank)]
        tools.append(planward.Tool("void", lambda args, ctx: {}, input=ANYTHING))
        super().__init__(Gate(Registry(tools, {}, []), Redactor(), Controls()))

    def card(self, args, ctx):
        if self.errors:
            raise self.errors.pop(0)
        self.made.append(("card", args["cents"]))
        return {}

    def bank(self, args, ctx):
        self.made.append(("bank", args["cents"]))
        return {}

    def pay(self, plan, step):
        self.submit(step, plan=plan)
        return self.run(plan).steps["1"]


def test_a_fallback_after_an_amendment_still_covers_what_was_asked():
    rig = Payments(planward.Rejected("no"))
    rig.pay("p", CARD_OR_BANK | {"requires_approval": True})
    rig.resolve("approve", args=ORDER | {"cents": 90})
    rig.run()
    rig.resolve("approve")
    assert rig.run().status == "success"
    assert rig.pay("q", CARD_OR_BANK).deduplicated and rig.made == [("bank", 100)]


def test_a_fallback_that_takes_another_plans_effect_covers_its_step_until_that_is_undone():
    rig = Payments(planward.Rejected("no"), idempotency_key="${args.order}", undo={"tool": "void"})
    rig.pay("p", {"tool": "bank", "args": ORDER})
    assert rig.pay("q", CARD_OR_BANK).deduplicated and rig.pay("r", CARD_OR_BANK).deduplicated
    rig.steer("roll_back")
    rig.run()
    rig.resolve("approve")
    assert rig.run().status == "rolled_back"
    assert not rig.pay("s", CARD_OR_BANK).deduplicated and rig.made == [("bank", 100), ("card", 100)]


def test_the_resend_of_an_inherited_doubt_is_the_call_that_the_person_saw():
    rig = Payments(TimeoutError())
    rig.pay("p", CARD | {"requires_approval": True})
    rig.resolve("approve", args=ORDER | {"cents": 90})
    rig.run()
    rig.resolve("skip")
    rig.pay("q", CARD)
    assert rig.open_cases("q")[0].args["cents"] == 90
    rig.resolve("resend", "q")
    assert rig.run("q").status == "success" and rig.made == [("card", 90)]


def test_an_agent_waits_for_a_worker_that_has_the_tool_of_a_doubt_that_it_inherited():
    shop = Shop(ANYTHING, planward.Rejected("no"), TimeoutError(), idempotency_key="${args.order}")
    shop.pay({"fallback": {"tool": "void", "args": {"order": 1}}}, order=1)
    shop.resolve("skip")
    shop.said += [calling(("pay", {"order": 1})), calling(("pay", {"order": 2})), FINISH]
    rules = {"id": {"action": "pay", "path": "id"}}
    shop.submit(
        {"agent": {"goal": "Pay", "allowed_actions": ["pay"], "max_writes": 2, "output_rules": rules}}, plan="q"
    )
    shop.run("q")
    shop.resolve("done", "q", output={"id": 1})
    spec = shop.gate.spec
    shop.gate.spec = lambda tool: None if tool == "void@1" else spec(tool)
    assert "for a worker that has void@1" in shop.run("q").steps["1"].error.message


def test_a_changed_default_hides_no_repeat_and_skips_no_other_call():
    class Euros(BaseModel):
        currency: str = "EUR"

    class Dollars(BaseModel):
        currency: str = "USD"

    shop = Shop(Euros, idempotency_key="${args}")
    shop.pay(currency="EUR")
    shop.deploy(Dollars, idempotency_key="${args}")
    assert shop.pay(currency="USD").error.kind == "key_conflict"
    assert shop.pay(currency="EUR").deduplicated and len(shop.args_of()) == 1


def test_amending_one_argument_of_an_undo_leaves_the_others_as_they_were():
    cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]
    fees = []

    class Pay(BaseModel):
        fee: cents = Field(5, validate_default=True)

    class Refund(BaseModel):
        fee: cents
        why: str = ""

    def serve(args, ctx):
        fees.append(args.fee)
        if ctx.purpose == "undo" and not args.why:
            raise planward.Rejected("Say why.")
        return {}

    undo = {"tool": "refund", "args": {"fee": "${args.fee}"}}
    tools = [planward.Tool("pay", serve, input=Pay, undo=undo), planward.Tool("refund", serve, input=Refund)]
    rig = Rig(Gate(Registry(tools, {}, []), Redactor(), Controls()))
    rig.submit({"tool": "pay"})
    rig.run()
    rig.steer("roll_back")
    rig.run()
    rig.resolve("retry", args=rig.open_cases()[0].args | {"why": "It was wrong."})
    assert rig.run().status == "rolled_back" and fees == [500, 500, 500]
