"""Which values are numbers, and exact arithmetic. A computed number is an `int` or a `Fraction`."""

import math
import operator
import re
from collections.abc import Callable
from decimal import MAX_PREC, Context, Decimal
from fractions import Fraction
from typing import Any

from planward.contracts.values import DecimalText

Number = int | Decimal | Fraction

MAX_BITS = 4096
_NUMERAL = re.compile(r"\s*[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,9})?\s*")
_WITH_COMMAS = re.compile(r"[-+]?[0-9][0-9.]*+,[0-9][0-9.,]*")


class Text(str):
    """What `string()` makes of text. It is compared with other text character by character."""


class JoinedNumerals(str):
    """What `+` makes of "10" and "5". It is not read as 105, since 15 may have been meant."""


def is_number(value: Any) -> bool:
    """Whether it is certainly one. Other text only might be."""
    return isinstance(value, (int, float, DecimalText, Decimal, Fraction)) and not isinstance(value, bool)


def number(value: Any) -> Number | None:
    """The number that a value is or spells. A float is the decimal that JSON writes for it."""
    if isinstance(value, JoinedNumerals):
        raise ValueError("+ joins two texts, even if they hold numbers. To add them, write double(a) + double(b).")
    if isinstance(value, str) and not isinstance(value, DecimalText):
        if _WITH_COMMAS.fullmatch(value):
            raise ValueError("a number written with a comma can be read in two ways. Compare it as text.")
        return Decimal(value) if is_numeral(value) else None
    if isinstance(value, (float, DecimalText, Decimal)):
        if (exact := Decimal(str(value))).is_nan():
            raise ValueError("NaN is not a number.")
        return exact
    return value if is_number(value) else None


def is_numeral(text: str) -> bool:
    return bool(_NUMERAL.fullmatch(text))


def fraction(value: Number) -> Fraction:
    if isinstance(value, Decimal) and not (value.is_finite() and len(str(value)) + abs(value.adjusted()) < MAX_BITS):
        raise ValueError("a number has too many digits to compute with.")
    return Fraction(value)


def _quotient(left: int | Fraction, right: int | Fraction) -> int | Fraction:
    exact = Fraction(left, right)
    return math.trunc(exact) if isinstance(left, int) and isinstance(right, int) else exact


ARITHMETIC: dict[str, Callable[[Any, Any], int | Fraction]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _quotient,
    "%": lambda left, right: left - right * math.trunc(Fraction(left, right)),  # CEL's has the sign of the left
}


def compute(symbol: str, left: Number, right: Number) -> int | Fraction:
    if not right and symbol in "/%":
        raise ValueError("division by zero.")
    if not (isinstance(left, int) and isinstance(right, int)):
        left, right = fraction(left), fraction(right)
    result = ARITHMETIC[symbol](left, right)
    if result.numerator.bit_length() > MAX_BITS or result.denominator.bit_length() > MAX_BITS:
        raise ValueError("a number has too many digits to compute with.")
    return result


def decimal_text(value: Fraction) -> DecimalText | None:
    """None if its digits never end, as with a third."""
    places = value.denominator.bit_length()
    digits, remainder = divmod(value.numerator * 10**places, value.denominator)
    unrounded = Context(prec=MAX_PREC)
    return None if remainder else DecimalText(f"{Decimal(digits).scaleb(-places, unrounded).normalize(unrounded):f}")


def json_number(value: Fraction) -> int | float | DecimalText:
    if value.denominator == 1:
        return value.numerator
    text = decimal_text(value)
    return text if text and Decimal(repr(float(text))) != value else float(value)
