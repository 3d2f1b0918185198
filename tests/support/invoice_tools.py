"""A tool with a schema as messy as users' are."""

from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

import planward


class Card(BaseModel):
    kind: Literal["card"] = "card"
    card: str
    holder: str | None = None


class Transfer(BaseModel):
    kind: Literal["transfer"] = "transfer"
    iban: str
    holder: str | None = None


class Line(BaseModel):
    sku: str
    price: Decimal
    card: str | None = None
    parts: "list[Line]" = []


class Invoice(BaseModel):
    memo: str = ""
    customer_id: int = Field(alias="customerId", description="The ledger's number for the customer.")
    lines: list[Line]
    method: Annotated[Card | Transfer, Field(discriminator="kind")]
    total: Decimal
    currency: Literal["EUR", "USD"] = "EUR"
    reference: str | None = None
    coupon: str | None = None
    tag: str = ""
    urgent: bool = False
    extra: dict[str, Any] = {}


class Sent(BaseModel):
    received: dict[str, Any]


@planward.tool("shop.invoice", sensitive=["card"])
def invoice(args: Invoice) -> Sent:
    return Sent(received=args.model_dump(mode="json", by_alias=True, exclude_unset=True))


ARGS = {
    "memo": "\nDear Zoë,\r\nyour order has shipped. " + "Thank you. " * 20 + "\r\n",
    "customerId": 2**53 + 1,
    "lines": [
        {"sku": "a", "price": "10.10", "card": "4242424242424242"},
        {"sku": "a", "price": "10.10", "card": "5555444433331111"},
    ],
    "method": {"kind": "card", "card": "4000056655665556", "holder": "Zoë"},
    "total": "9000000.50",
    "reference": None,
    "tag": "",
    "extra": {"a.b[0]": 1.0, "": [None, True], "odd": "a\u202eb\rc", "two\nlines": " x "},
}
