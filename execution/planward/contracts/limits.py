"""The most that a plan, a file or a reply may hold. A limit applies on the way in, never to what is stored."""

from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, ByteSize, Field, PlainValidator, TypeAdapter

from planward.contracts.conditions import LONGEST_CONDITION
from planward.contracts.durations import PositiveDuration
from planward.contracts.errors import quoted
from planward.contracts.options import Options, Positive
from planward.contracts.values import DEEPEST

MB = 1_000_000


def _bytes(size: object) -> int:
    try:
        if (count := int(TypeAdapter(ByteSize).validate_python(size))) >= 1000:
            return count
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"{quoted(size)} is not a size of at least 1kB. Write it like 500kB or 16MB.")


def _up_to(ceiling: int, unit: str = "") -> AfterValidator:
    def check(value: int) -> int:
        if value > ceiling:
            raise ValueError(f"It cannot be raised past {ceiling:,}{unit}.")
        return value

    return AfterValidator(check)


_Size = Annotated[int, PlainValidator(_bytes, json_schema_input_type=int | str)]


class Limits(Options):
    plan_size: Annotated[_Size, _up_to(64 * MB, " bytes")] = (
        16 * MB
    )  # escaped and in base64, it must fit Redis's 512 MB
    steps: Annotated[Positive, _up_to(100_000)] = 10_000
    depth: Annotated[Positive, Field(ge=10), _up_to(DEEPEST)] = 100
    nesting: Annotated[Positive, _up_to(20)] = 5
    file_size: _Size = 64 * MB
    yaml_size: _Size = 4 * MB
    output_size: Annotated[_Size, _up_to(8 * MB, " bytes")] = MB  # under what references and adapters can carry
    blob_size: _Size = 1000 * MB
    stored_size: _Size = 256 * MB
    items: Positive = 100_000
    parallel: Positive = 1000
    attempts: Positive = 100
    timeout: PositiveDuration = timedelta(hours=1)
    iterations: Positive = 50
    condition_length: Annotated[Positive, _up_to(LONGEST_CONDITION)] = 1000
    condition_time: Annotated[PositiveDuration, Field(le=timedelta(seconds=5))] = timedelta(seconds=2)
    expression_time: PositiveDuration = timedelta(minutes=10)

    def stated(self, name: str) -> str:
        """A sentence that states the limit, for the end of an error message."""
        return f"The limit is {getattr(self, name):,} (limits.{name})."


DEFAULT_LIMITS = Limits()
