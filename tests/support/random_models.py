"""Pydantic models made from a seed, each with two spellings of one set of arguments and a set that differs.

`python -m support.random_models SPELLING COUNT`, in tests/, prints what names each of the first seeds' calls.
"""

import base64
import json
import random
import sys
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from functools import cached_property
from typing import Annotated, NamedTuple
from uuid import UUID, uuid4

from pydantic import (
    AfterValidator,
    Base64Str,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    SecretStr,
    StringConstraints,
    computed_field,
    create_model,
    model_validator,
)

import planward
from planward.payloads import Redactor
from planward.tools.gate import Gate
from planward.tools.registry import Registry

ABSENT = object()


class Case(NamedTuple):
    hint: object
    one: object
    same: object
    other: object


class Size(Enum):
    small, large = "S", "L"


class Signed(BaseModel):
    _headers: dict = PrivateAttr(default_factory=lambda: {"Accept": "*/*", "Idempotency-Key": uuid4()})

    @computed_field
    @cached_property
    def reference(self) -> UUID:
        return uuid4()


class Mail(BaseModel):
    to: str | None = None
    recipients: list[str] = Field(default_factory=list)

    @model_validator(mode="after")
    def _merge(self):
        if self.to:
            self.recipients.append(self.to)
            self.to = None
        return self


class Line(BaseModel, frozen=True):
    price: Annotated[int, AfterValidator(lambda euros: euros * 100)]
    id: UUID = Field(default_factory=uuid4)


def _scalar(dice):
    n, name = dice.randint(1, 500), f"Ida{dice.randint(1, 99)}"
    at, uuid = datetime(2031, 3, 30, tzinfo=UTC) + timedelta(minutes=n), str(UUID(int=dice.getrandbits(128)))
    elsewhere = at.astimezone(timezone(timedelta(hours=dice.randint(-9, 9))))
    text = base64.b64encode(name.encode()).decode()
    return dice.choice(
        [
            Case(int, n, float(n), n + 1),
            Case(float, n, float(n), n + 0.5),
            Case(Decimal, f"{n}.90", n + 0.9, f"{n}.91"),
            Case(Decimal, f"{n}.00", n, f"{n}.000000000000000000000000000000001"),
            Case(datetime, at.isoformat(), elsewhere.isoformat(), at.isoformat()[:-6] + "+01:00"),
            Case(date, "2031-03-30", "2031-03-30", "2031-03-31"),
            Case(timedelta, "PT1H", "PT60M", "PT61M"),
            Case(UUID, uuid, uuid.upper(), str(UUID(int=n))),
            Case(Size, "S", "S", "L"),
            Case(bytes, "/+8=", "_-8=", "AAAA"),
            Case(SecretStr, name, name, "other"),
            Case(Base64Str, text, text, "b3RoZXI="),
            Case(Annotated[str, StringConstraints(to_lower=True)], name, name.upper(), "eve"),
            # Each of these gives a wrong value if it meets its own result.
            Case(Annotated[int, AfterValidator(lambda euros: euros * 100)], n, float(n), n + 1),
            Case(Annotated[str, BeforeValidator(lambda text: f"cus_{text.strip()}")], name, f" {name}", "eve"),
            Case(Annotated[list[str], BeforeValidator(lambda text: text.split(","))], "a,b", "a,b", "b,a"),
            Case(Annotated[str, AfterValidator(lambda text: f"{text}-{uuid4()}")], name, name, "eve"),
            Case(frozenset[Line], [{"price": n}, {"price": 0}], [{"price": 0}, {"price": n}], [{"price": n}]),
            Case(Mail, {"to": name}, {"recipients": [name]}, {"to": "eve"}),
        ]
    )


def _value(dice, depth):
    kind = dice.choice(["scalar"] * 4 + ["set", "list", "dict", "optional"] + ["model"] * 2) if depth else "scalar"
    if kind == "model":
        return model_case(dice, depth - 1)
    if kind == "set":
        items = [f"seat-{n}" for n in range(dice.randint(2, 6))]
        return Case(dice.choice([set[str], frozenset[str]]), items, [*items[::-1], items[0]], items[1:])
    if kind == "scalar":
        return _scalar(dice)
    hint, *spellings = _value(dice, depth - 1)
    if kind == "list":
        return Case(dice.choice([list[hint], tuple[hint, ...]]), *([item] for item in spellings))
    if kind == "dict":
        return Case(dict[int, hint], *({"7": item} for item in spellings))
    return Case(hint | None, *spellings)


def _with_a_default(dice):
    """Its `one` and `same` may be left out."""
    made_up = Annotated[UUID | None, AfterValidator(lambda given: given or uuid4())]
    in_cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]
    return dice.choice(
        [
            Case((str, "EUR"), ABSENT, "EUR", "USD"),
            Case((Decimal, Decimal("1.50")), 1.5, ABSENT, "2"),
            Case((int | None, None), ABSENT, None, 0),
            Case((in_cents, 500), ABSENT, 5, 500),
            Case((set[str], Field(default_factory=set)), ABSENT, [], ["a"]),
            Case((UUID, Field(default_factory=uuid4)), ABSENT, ABSENT, str(UUID(int=1))),
            Case((datetime, Field(default_factory=lambda: datetime.now(UTC))), ABSENT, ABSENT, "2031-03-30T00:00:00Z"),
            Case((set[UUID], Field(default_factory=lambda: {uuid4()})), ABSENT, ABSENT, [str(UUID(int=1))]),
            Case((made_up, Field(None, validate_default=True)), ABSENT, None, str(UUID(int=1))),
        ]
    )


def model_case(dice, depth=2):
    fields = {f"f{n}": _value(dice, depth) for n in range(dice.randint(1, 3))}
    fields |= {f"d{n}": _with_a_default(dice) for n in range(dice.randint(0, 3))}
    before = {"before": model_validator(mode="before")(classmethod(lambda cls, data: data))}
    alias = dice.choice([str, str.upper])
    config = ConfigDict(frozen=dice.random() < 0.3, strict=dice.random() < 0.3, alias_generator=alias)
    model = create_model(
        f"Model{dice.getrandbits(32)}",
        __base__=dice.choice([BaseModel, BaseModel, Signed]),
        __cls_kwargs__=config | {"validate_by_name": True},
        __validators__=dice.choice([{}, before]),
        **{name: case.hint for name, case in fields.items()},
    )
    changed = dice.choice(list(fields))
    spellings = (
        {name: case.one for name, case in fields.items()},
        {name: case.same for name, case in reversed(fields.items())},
        {name: case.other if name == changed else case.one for name, case in fields.items()},
    )
    spell = dice.choice([alias, str])
    return Case(model, *({spell(k): item for k, item in one.items() if item is not ABSENT} for one in spellings))


def names_of(seed, spelling):
    """The key over all of the call's arguments, and the digest by which a repeat is known."""
    case = model_case(random.Random(seed))
    gate = Gate(Registry([planward.Tool("t", None, input=case.hint, idempotency_key="${args}")], {}), Redactor())
    args = gate.read("t", getattr(case, spelling))
    return [gate.operator_key("t", args), args.digests[0]]


if __name__ == "__main__":
    print(json.dumps([names_of(seed, sys.argv[1]) for seed in range(int(sys.argv[2]))]))
