"""CEL expressions whose references are bound as values, never pasted in as text."""

import re
from functools import lru_cache

from planward.contracts.errors import quoted
from planward.contracts.references import BadReference, Reference, Scope, split
from planward.contracts.values import Json

_STRING = re.compile(r"""[rR]'[^']*'|[rR]"[^"]*"|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_MACRO = re.compile(r"\.\s*(?:all|exists|exists_one|existsOne|filter|map)\s*\(\s*(\w+)")
_TYPE_NAMES = {"bool", "bytes", "double", "int", "list", "map", "null_type", "optional", "string", "type", "uint"}


class BadCondition(ValueError):
    """An expression does not parse, or cannot be evaluated."""


class Expression:
    def __init__(self, text: str) -> None:
        import cel  # half a second to import, which only users of conditions should pay

        self.text = text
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
        bound = set(_MACRO.findall(_STRING.sub("''", source)))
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
            _refuse_huge_integers(variables)
            return self._program.execute(variables)
        except Exception as error:
            cause = next((why for name, why in missing.items() if f"'{name}'" in str(error)), str(error))
            raise BadCondition(f"{quoted(self.text)} cannot be evaluated: {cause}") from None

    def holds(self, scope: Scope) -> bool:
        value = self.evaluate(scope)
        if not isinstance(value, bool):
            raise BadCondition(f"{quoted(self.text)} is neither true nor false.")
        return value


def _refuse_huge_integers(value: Json) -> None:
    """CEL would round them, and then find two different ids equal."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _refuse_huge_integers(item)
    elif isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise ValueError("an integer has more than 64 bits.")


@lru_cache(maxsize=1024)
def expression(text: str) -> Expression:
    return Expression(text)
