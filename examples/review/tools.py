"""A card provider with no idempotency keys and no search, whose reply to a refund never arrives."""

from pathlib import Path

from pydantic import BaseModel, Field, PositiveInt

import planward

OUT = Path(__file__).parent / "out"


class RefundRequest(BaseModel):
    card: str = Field(json_schema_extra={"sensitive": True})
    cents: PositiveInt


class Refund(BaseModel):
    refund_id: str


class Mail(BaseModel):
    to: str
    text: str


@planward.tool("cards.refund", undo={"tool": "cards.reverse", "args": {"refund_id": "${output.refund_id}"}})
def refund(args: RefundRequest) -> Refund:
    """Pay money back to a card."""
    append("statement.txt", f"re_1: refunded {args.cents} cents to the card ending {args.card[-4:]}")
    raise ConnectionResetError("The provider hung up before it answered.")


@planward.tool("cards.reverse")
def reverse(args: Refund) -> None:
    """Take a refund back."""
    append("statement.txt", f"{args.refund_id}: reversed")


@planward.tool("mail.send")
def send(args: Mail) -> None:
    """Write to a customer."""
    append("outbox.txt", f"To {args.to}: {args.text}")


def append(name: str, line: str) -> None:
    OUT.mkdir(exist_ok=True)
    with (OUT / name).open("a", encoding="utf-8") as file:
        print(line, file=file)
