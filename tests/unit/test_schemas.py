"""What a pydantic model takes from JSON, and gives back."""

import dataclasses
from collections import deque
from datetime import date, datetime
from decimal import Decimal
from enum import Enum, IntEnum
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal
from uuid import UUID

import pytest
from pydantic import (
    Base64Bytes,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    PlainSerializer,
    PlainValidator,
    Secret,
    SecretBytes,
    SecretStr,
    computed_field,
    create_model,
    model_validator,
)

from planward import Tool
from planward.tools.replies import judge_reply
from planward.tools.schemas import Invalid

PNG = b"\x89PNG\xff\xfe"


class Colour(Enum):
    red = "r"


class Level(IntEnum):
    low = 1


@dataclasses.dataclass
class Stay:
    day: date
    nights: int = 1


class Cat(BaseModel):
    kind: Literal["cat"]
    born: date


class Dog(BaseModel):
    kind: Literal["dog"]


class Before(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _unchanged(cls, data):
        return data


class Wrapped(BaseModel, strict=True):
    @model_validator(mode="wrap")
    @classmethod
    def _unchanged(cls, data, validate):
        return validate(data)


def read(base, hint, given):
    return Tool("t", None, input=create_model("In", __base__=base, x=hint)).input.read({"x": given})


@pytest.mark.parametrize("base", [BaseModel, Before, Wrapped])
@pytest.mark.parametrize(
    ("hint", "given", "expected"),
    [
        (int, 3.0, 3),
        (int | float, 3.0, 3.0),
        (Level, 1.0, Level.low),
        (date, "2031-03-30", date(2031, 3, 30)),
        (str | date, "2031-03-30", "2031-03-30"),
        (Decimal, "19.90", Decimal("19.90")),
        (Decimal, 19.9, Decimal("19.9")),
        (UUID, str(UUID(int=1)), UUID(int=1)),
        (Colour, "r", Colour.red),
        (set[int], [1, 1], {1}),
        (tuple[int, Colour], [1, "r"], (1, Colour.red)),
        (deque[int], [1], deque([1])),
        (dict[int, date], {"1": "2031-03-30"}, {1: date(2031, 3, 30)}),
        (dict[Colour, int], {"r": 1}, {Colour.red: 1}),
        (Stay, {"day": "2031-03-30"}, Stay(date(2031, 3, 30))),
        (Annotated[Cat | Dog, Field(discriminator="kind")], {"kind": "dog"}, Dog(kind="dog")),
        (Path, "a/b", Path("a/b")),
        (IPv4Address, "127.0.0.1", IPv4Address("127.0.0.1")),
        (HttpUrl, "http://localhost/", HttpUrl("http://localhost/")),
        (bytes, "iVBOR//+", PNG),
        (Base64Bytes, "iVBOR//+", PNG),
        (SecretBytes, "iVBOR//+", SecretBytes(PNG)),
    ],
)
def test_a_valid_value_is_read_whatever_validators_stand_beside_it(base, hint, given, expected):
    value = read(base, hint, given).for_tool.x
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize("base", [BaseModel, Before])
@pytest.mark.parametrize(
    ("hint", "given", "why"),
    [
        (int, 3.5, "valid integer"),
        (int, "7", "valid integer"),
        (int, True, "valid integer"),
        (int, 1e17, "valid integer"),
        (Annotated[int, Field(gt=5)], 3.0, "greater than 5"),
        (set[int], ["7"], "valid integer"),
        (float, "7", "valid number"),
        (bool, 1, "valid boolean"),
        (str, 7, "valid string"),
        (SecretStr, 7, "valid string"),
        (date, 0, "valid date"),
        (date, "2031-13-01", "month value"),
        (datetime, "2031-03-30", "valid datetime"),
        (bytes, "no Base64!", "base64"),
    ],
)
def test_a_value_of_another_type_is_refused_once(base, hint, given, why):
    with pytest.raises(Invalid) as caught:
        read(base, hint, given)
    [violation] = caught.value.violations
    assert violation.location[0] == "x" and why in violation.message


def test_the_value_is_what_the_tool_sees_and_not_what_a_serializer_shows():
    class Row:
        pass

    assert read(BaseModel, Annotated[str, PlainSerializer(lambda card: card[-4:])], "12345678").value["x"] == "12345678"
    assert read(BaseModel, Annotated[int, Field(exclude=True)], 1).value == {"x": 1}
    assert read(BaseModel, Annotated[Any, PlainValidator(lambda row_id: Row())], 7).value == {"x": 7}


class Inner(BaseModel):
    picture: bytes = Field(default_factory=lambda: PNG)


@pytest.mark.parametrize(
    ("hint", "value", "expected"),
    [
        (SecretStr, "s", "s"),
        (list[SecretStr], ["s"], ["s"]),
        (Secret[int] | None, 7, 7),
        (SecretBytes, PNG, "iVBOR//+"),
        (bytes, b"text", "dGV4dA=="),
        (bytes | str, "text", "text"),
        (Base64Bytes, "dGV4dA==", "dGV4dA=="),
        (bytes | Dog, create_model("Stray", __base__=Dog, home=(str, ""))(kind="dog"), {"kind": "dog"}),
        (Inner, Inner(), {"picture": "iVBOR//+"}),
        (Any, {"a": [SecretStr("s"), PNG, Inner()]}, {"a": ["s", "iVBOR//+", {"picture": "iVBOR//+"}]}),
        (set[str], set("fedcba"), list("abcdef")),
        (Decimal, Decimal("0.10"), "0.10"),
        (Annotated[date, PlainSerializer(lambda day: f"{day:%d.%m.}", when_used="json")], "2031-03-30", "30.03."),
    ],
)
def test_an_output_is_whole(hint, value, expected):
    model = create_model("Out", x=hint)
    tool = Tool("t", None, input={}, output=model)
    assert judge_reply(tool, model(x=value)).output == {"x": expected}
    assert tool.secret_fields == ({"x"} if "Secret" in str(hint) else set())


def test_a_models_own_way_with_bytes_stands_and_so_does_release_1s_for_its_plans():
    model = create_model("Hex", __config__=ConfigDict(ser_json_bytes="hex", val_json_bytes="hex"), x=bytes)
    assert judge_reply(None, Tool("t", None, input=model).input.read({"x": "ff"}).for_tool).output == {"x": "ff"}
    assert judge_reply(None, Inner(picture=b"text"), legacy=True).output == {"picture": "text"}


def test_a_reply_that_is_no_model_may_hold_the_same_types():
    reply = {"picture": PNG, "owed": Decimal("0.00"), "day": date(2031, 3, 30), 1: (1, 2)}
    assert judge_reply(None, reply).output == {"picture": "iVBOR//+", "owed": "0.00", "day": "2031-03-30", "1": [1, 2]}


@pytest.mark.parametrize(("hint", "value"), [(float, float("nan")), (Any, [float("inf")]), (Any, {1: "a", "1": "b"})])
def test_an_output_that_json_cannot_hold_is_refused(hint, value):
    assert judge_reply(None, create_model("Out", x=hint)(x=value)).kind == "invalid_output"


def test_an_output_has_its_published_form_however_it_was_given():
    class Receipt(BaseModel):
        receipt_id: str = Field(serialization_alias="receiptId")

        @computed_field
        @property
        def gross(self) -> int:
            return 10

    tool, published = Tool("t", None, input={}, output=Receipt), {"receiptId": "r", "gross": 10}
    assert tool.output.json_schema()["properties"].keys() == published.keys()
    for reply in (Receipt(receipt_id="r"), published, {"receipt_id": "r"}):
        assert judge_reply(tool, reply).output.items() >= published.items()
    assert judge_reply(tool, {"gross": 10}).kind == "invalid_output"


@pytest.mark.parametrize(
    "field",
    [
        {"$ref": "#/$defs/pin"},
        {"allOf": [{"$ref": "#/$defs/pin"}]},
        {"oneOf": [{"type": "null"}, {"type": "string", "format": "password"}]},
        {"type": "array", "items": {"$ref": "#/$defs/pins"}},
    ],
)
def test_a_secret_is_found_however_its_schema_is_put_together(field):
    pins = {"anyOf": [{"type": "array", "items": {"$ref": "#/$defs/pins"}}, {"$ref": "#/$defs/pin"}]}
    defined = {"pin": {"type": "string", "sensitive": True}, "pins": pins, "name": {"type": "string"}}
    schema = {"properties": {"x": field, "name": {"$ref": "#/$defs/name"}}, "$defs": defined}
    assert Tool("t.t", lambda args: args, input=schema).secret_fields == {"x"}
