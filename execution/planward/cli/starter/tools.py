"""A tool is a function from one pydantic model to another. Its `effect` says whether a call is safe to repeat."""

from hashlib import sha256
from pathlib import Path

from pydantic import BaseModel, PositiveInt

import planward

SHELF = {"lamp": 2, "kettle": 10}
FULL = 10
ORDERS = Path(__file__).parent / "orders"


class Item(BaseModel):
    item: str


class Count(BaseModel):
    units: int
    missing: int


class Order(BaseModel):
    item: str
    units: PositiveInt


class Confirmation(BaseModel):
    order_id: str


@planward.tool("shelf.count", effect="read")
def count(args: Item) -> Count:
    """Count an item on the shelf."""
    if args.item not in SHELF:
        raise planward.NotFound(f"The shop does not sell {args.item}.")
    return Count(units=SHELF[args.item], missing=FULL - SHELF[args.item])


# `keyed`: every attempt brings the same key, so a repeat after a crash lands on the same order.
# With a real supplier, send the key along. If it takes none, say `write`: then a person is asked instead.
@planward.tool("supplier.order", effect="keyed")
def order(args: Order, ctx: planward.ToolContext) -> Confirmation:
    """Order more of an item."""
    order_id = sha256(ctx.idempotency_key.encode()).hexdigest()[:12]
    ORDERS.mkdir(exist_ok=True)
    (ORDERS / f"{order_id}.txt").write_text(f"{args.units} x {args.item}\n", encoding="utf-8")
    return Confirmation(order_id=order_id)
