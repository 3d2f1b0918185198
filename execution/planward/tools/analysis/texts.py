"""Text that its writer took for a reference or a sum, and that would be sent as it stands."""

import re
from collections.abc import Callable, Container, Sequence

from planward.contracts.references import Reference
from planward.tools.analysis.outlines import NUMBERS, Outline

_BRACES = re.compile(r"\{\{-?\s{0,9}\$?([\w-]{1,200})(?![\w-])([.\[]?)[^{}]{0,200}\}\}")
_UNMARKED = re.compile(r"(?<!\$\{)(?<![\w./])steps\.([\w-]{1,200})\.output\b|(?:\$|(?<!\$)\{)inputs\.([\w-]{1,200})")
_ROOTS = {"steps", "inputs", "input", "callbacks"}

# In these, N is a reference to a number, and U one to what may be a number.
_SCALED = re.compile(r"[NU]\)?(?: [*/] |\*)\(?\d|\d(?: \* |\*)[NU]|N \* N")
_ONLY_A_SUM = re.compile(r"[NU\d.()*/+\- ]+")
_OPERATOR = re.compile(r"[NU)] [+-] \d|\d \+ [NU]|[N)\d] [*/+-] [N(]|[NU] [*+] [NU]|N[*+][N\d]")


def has_a_foreign_reference(text: str, steps: Container[str], inputs: Container[str], has_item: bool) -> bool:
    """Only one that names something of the plan counts: `{{first_name}}` may be for a provider's own template."""
    for root, goes_on in _BRACES.findall(text) if "{{" in text else ():
        if (goes_on and (root in _ROOTS or root in steps)) or root in inputs or root == "plan_id":
            return True
        if has_item and root == "item":
            return True
    unmarked = _UNMARKED.findall(text) if "steps." in text or "inputs." in text else ()
    return any(step in steps or name in inputs for step, name in unmarked)


def has_arithmetic(pieces: Sequence[str | Reference], outline_of: Callable[[Reference], Outline]) -> bool:
    """Not `${year}-${month}`, `${owner}/${repo}` or `${name} - 2`."""

    def sign(piece: str | Reference) -> str:
        if isinstance(piece, str):
            return piece.lower()
        kinds = outline_of(piece).kinds - {"null"}
        return "N" if kinds <= NUMBERS else "U" if kinds & NUMBERS else "T"

    text = "".join(map(sign, pieces))
    is_a_sum = _ONLY_A_SUM.fullmatch(text.replace("T", "U"))
    # A decimal is text, so text that is only multiplied or divided counts too.
    return bool(_SCALED.search(text.replace("T", "U") if is_a_sum else text) or (is_a_sum and _OPERATOR.search(text)))
