"""CEL expressions whose references are bound as values, never pasted in as text."""

import re
from functools import lru_cache

from planward.contracts.errors import quoted
from planward.contracts.references import BadReference, Reference, Scope, split
from planward.contracts.values import Json

_STRING = re.compile(
    r"""
    //[^\n]*
    | (?<![\w])[bB]?[rR](?:\'{3}.*?\'{3}|\"{3}.*?\"{3}|'[^']*'|"[^"]*")
    | \'{3}(?:[^\\]|\\.)*?\'{3} | \"{3}(?:[^\\]|\\.)*?\"{3} | '(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*"
    """,
    re.VERBOSE | re.DOTALL,
)
_MACRO = re.compile(r"\.\s*(?:all|exists|exists_one|existsOne|filter|map)\s*\(\s*(\w+)")
_TYPE_NAMES = {"bool", "bytes", "double", "int", "list", "map", "null_type", "optional", "string", "type", "uint"}


# CEL has no budget of its own, so a plan's conditions are bounded before they are parsed and before they run.
MAX_LENGTH = 1000
MAX_BRACKETS = 20
MAX_LOOP_DEPTH = 2
MAX_ITERATIONS = 1_000_000


class BadCondition(ValueError):
    """An expression does not parse, or cannot be evaluated."""


class Expression:
    def __init__(self, text: str, loop_depth: int = 0) -> None:
        """With a `loop_depth`, it refuses data that its loops could take too long over."""
        import cel  # half a second to import, which only users of conditions should pay

        self.text, self._loop_depth = text, loop_depth
        try:
            pieces = split(text)
        except BadReference as error:
            raise BadCondition(str(error)) from None
        self.references = {f"_ref{n}": piece for n, piece in enumerate(pieces) if isinstance(piece, Reference)}
        source = "".join(piece if isinstance(piece, str) else f" _ref{n} " for n, piece in enumerate(pieces))
        try:
            self._program: cel.Program = cel.compile(source)
        except ValueError:
            raise BadCondition(f"{quoted(text)} is not a CEL expression.") from None
        self._check_names(source)

    def _check_names(self, source: str) -> None:
        used = set(self._program.variables())
        for name, reference in self.references.items():
            if name not in used:
                raise BadCondition(f"{reference} is inside quotes. A reference is a value: take the quotes away.")
        bound = set(_MACRO.findall(_STRING.sub(" ", source)))
        for name in sorted(used - bound - self.references.keys() - _TYPE_NAMES):
            if name.isidentifier():
                raise BadCondition(f"{quoted(name)} has no value. Put text in quotes, and a reference in ${{…}}.")

    def evaluate(self, scope: Scope) -> Json:
        # A missing value is left unbound, so that `&&` and `||` can guard it.
        variables, missing = {}, {}
        for name, reference in self.references.items():
            try:
                variables[name] = reference.read(scope)
            except BadReference as error:
                missing[name] = str(error)
        try:
            # A literal list, or lists that are added up, can be longer than any in the data.
            longest = (_longest_collection(variables) + self.text.count(",")) * (1 + self.text.count("+"))
            if longest**self._loop_depth > MAX_ITERATIONS:
                raise ValueError(f"its loops could take more than {MAX_ITERATIONS:,} rounds over this data.")
            return self._program.execute(variables)
        except Exception as error:
            cause = next((why for name, why in missing.items() if f"'{name}'" in str(error)), str(error))
            raise BadCondition(f"{quoted(self.text)} cannot be evaluated: {cause}") from None

    def holds(self, scope: Scope) -> bool:
        value = self.evaluate(scope)
        if not isinstance(value, bool):
            raise BadCondition(f"{quoted(self.text)} is neither true nor false.")
        return value


def _longest_collection(value: Json) -> int:
    if isinstance(value, dict | list):
        return max([len(value), *map(_longest_collection, value.values() if isinstance(value, dict) else value)])
    if isinstance(value, int) and not -(2**63) <= value < 2**64:  # CEL would round it, and find two ids equal
        raise ValueError("an integer has more than 64 bits.")
    return 0


@lru_cache(maxsize=1024)
def bounded_expression(text: str) -> Expression:
    """For a plan's condition, which nobody vouches for."""
    if len(text) > MAX_LENGTH:
        raise BadCondition(f"A condition has at most {MAX_LENGTH:,} characters. Compute more in a tool.")
    code = _STRING.sub(" ", text)
    open_brackets: list[bool] = []  # whether each is a loop's
    loop_depth = 0
    for token in re.finditer(rf"{_MACRO.pattern}|[][(){{}}]", code):
        open_brackets = open_brackets[:-1] if token[0] in ")]}" else [*open_brackets, token[0] not in "([{"]
        loop_depth = max(loop_depth, sum(open_brackets))
        if len(open_brackets) > MAX_BRACKETS:
            raise BadCondition(f"Its brackets nest more than {MAX_BRACKETS} deep. Compute it in a tool.")
    if loop_depth > MAX_LOOP_DEPTH or len(re.findall(r"\.\s*map\b", code)) > 1:
        raise BadCondition(f"It could run away. Nest at most {MAX_LOOP_DEPTH} loops, and use map at most once.")
    return Expression(text, loop_depth)


@lru_cache(maxsize=1024)
def expression(text: str) -> Expression:
    return Expression(text)
