"""A small shop in SQLite, with one tool for each of three effect classes."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pydantic import BaseModel, PositiveInt

import planward

HERE = Path(__file__).parent
OUT = HERE / "out"


class OrderId(BaseModel):
    order_id: int


class Order(BaseModel):
    customer: str
    item: str
    cents: int


class RefundRequest(BaseModel):
    order_id: int
    cents: PositiveInt


class Refund(BaseModel):
    refund_id: int
    cents: int


class Receipt(BaseModel):
    order_id: int
    customer: str
    refund_id: int
    cents: int


class Written(BaseModel):
    file: str


@planward.tool("shop.get_order", effect="read")
def get_order(args: OrderId) -> Order:
    """Read an order."""
    with shop() as db:
        return find_order(db, args.order_id)


# `keyed`: the shop knows a repeated call by its key, so a lost reply is safe to retry.
# `idempotency_key`: an order has one refund, however many plans ask for it.
@planward.tool("shop.refund", effect="keyed", idempotency_key="order-${args.order_id}")
def refund(args: RefundRequest, ctx: planward.ToolContext) -> Refund:
    """Refund an order, in full or in part."""
    with shop() as db:
        if args.cents > (paid := find_order(db, args.order_id).cents):
            raise planward.Rejected(f"Order {args.order_id} came to only {paid} cents.")
        db.execute(
            "INSERT OR IGNORE INTO refunds (order_id, cents, request_key) VALUES (?, ?, ?)",
            (args.order_id, args.cents, ctx.idempotency_key),
        )
        return Refund(**db.execute("SELECT * FROM refunds WHERE request_key = ?", (ctx.idempotency_key,)).fetchone())


@planward.tool("shop.write_receipt", effect="idempotent")
def write_receipt(args: Receipt) -> Written:
    """Write the receipt for a refund."""
    OUT.mkdir(exist_ok=True)
    path = OUT / f"receipt-{args.order_id}.txt"
    text = f"Refund {args.refund_id}: EUR {args.cents / 100:.2f} to {args.customer} for order {args.order_id}\n"
    path.write_text(text, encoding="utf-8")
    return Written(file=str(path.relative_to(HERE)))


def find_order(db: sqlite3.Connection, order_id: int) -> Order:
    if row := db.execute("SELECT * FROM orders WHERE order_id = ?", (order_id,)).fetchone():
        return Order(**row)
    raise planward.NotFound(f"There is no order {order_id}.")


@contextmanager
def shop() -> Iterator[sqlite3.Connection]:
    """One transaction on the shop, which is stocked on first use."""
    OUT.mkdir(exist_ok=True)
    with closing(sqlite3.connect(OUT / "shop.db")) as db, db:
        db.row_factory = sqlite3.Row
        db.executescript((HERE / "shop.sql").read_text())
        yield db
