"""CEL expressions whose references are bound as values, never pasted in as text."""

import re
from collections.abc import Callable
from functools import lru_cache

from planward.contracts.cel.syntax import STRING, TYPE_NAMES, Source, defaulted_names, parse
from planward.contracts.errors import quoted
from planward.contracts.references import BadReference, Reference, Scope, reader, split
from planward.contracts.values import Json, encode

_MACRO = re.compile(r"\.\s*(?:all|exists|exists_one|existsOne|filter|map)\s*\((?=[\s(]*(\w*))")
_MAY_BE_SLOW = re.compile(r"all|exists|filter|join|map|matches", re.IGNORECASE)
_SMALL_DATA = 100_000


# Bounds on a plan's expression, so that what is plainly too much is refused before the plan starts.
LONGEST_CONDITION = 2000  # CEL's parser recurses on each operator, and running out of stack would end the process
MAX_BRACKETS = 20
MAX_LOOP_DEPTH = 3
_SPLIT = "Compute a part of it in an earlier compute step."

Execute = Callable[[Source, dict[str, Json]], Json]


class BadCondition(ValueError):
    """An expression does not parse, or cannot be evaluated."""


def with_variables(text: str) -> tuple[str, dict[str, Reference]]:
    """The text as plain CEL, with a variable in place of each reference, and the references by those names."""
    pieces = split(text)
    source = "".join(piece if isinstance(piece, str) else f" _ref{n} " for n, piece in enumerate(pieces))
    return source, {f"_ref{n}": piece for n, piece in enumerate(pieces) if isinstance(piece, Reference)}


class Expression:
    def __init__(self, text: str, strict: bool = False) -> None:
        """`strict` is for `evaluate` alone: see `Source`."""
        import cel  # half a second to import, which only users of conditions should pay

        from planward.contracts.cel.evaluation import program

        self.text, self._strict = text, strict
        try:
            source, self.references = with_variables(text)
        except BadReference as error:
            raise BadCondition(str(error)) from None
        self._source = source
        try:
            checked = cel.compile(source)
            program(Source(source))
            self._defaulted = set(defaulted_names(parse(source)))
        except (ValueError, RecursionError):
            hint = " Write &&, || and ! for and, or and not." if re.search(r"\b(and|or|not)\b", text) else ""
            raise BadCondition(f"{quoted(text)} is not a CEL expression.{hint}") from None
        self._check_names(source, set(checked.variables()), checked.functions())

    @property
    def required(self) -> list[Reference]:
        """The references that have no `default`."""
        return [reference for name, reference in self.references.items() if name not in self._defaulted]

    def _check_names(self, source: str, used: set[str], functions: list[str]) -> None:
        if "len" in functions:
            raise BadCondition("CEL has no len. Use size.")
        for name, reference in self.references.items():
            if name not in used:
                raise BadCondition(f"{reference} is inside quotes. A reference is a value: take the quotes away.")
        bound = set(_MACRO.findall(STRING.sub(" ", source)))
        for name in sorted(used - bound - self.references.keys() - TYPE_NAMES):
            if name.isidentifier():
                raise BadCondition(f"{quoted(name)} has no value. Put text in quotes, and a reference in ${{…}}.")

    def evaluate(self, scope: Scope, elsewhere: Execute | None = None) -> Json:
        """`elsewhere`, if given, evaluates it in a sandbox, unless it is sure to be quick."""
        return self._run(Source(self._source, self._strict), scope, elsewhere)

    def _run(self, source: Source, scope: Scope, elsewhere: Execute | None) -> Json:
        from planward.contracts.cel.evaluation import program

        # A missing value is left unbound, so that `&&`, `||` and `default` can guard it.
        variables, missing, read = {}, {}, reader(scope)
        for name, reference in self.references.items():
            try:
                variables[name] = read(reference)
            except BadReference as error:
                missing[name] = str(error)
                if name in self._defaulted and _is_present(
                    reference, scope
                ):  # too large, which is no case for a default
                    raise BadCondition(f"{quoted(self.text)} cannot be evaluated: {error}") from None
        try:
            if elsewhere and (_MAY_BE_SLOW.search(self._source) or len(encode(variables)) > _SMALL_DATA):
                return elsewhere(source, variables)
            return program(source)(variables)
        except Exception as error:
            cause = next((why for name, why in missing.items() if f"'{name}'" in str(error)), str(error))
            raise BadCondition(f"{quoted(self.text)} cannot be evaluated: {cause}") from None

    def holds(self, scope: Scope, elsewhere: Execute | None = None) -> bool:
        value = self._run(Source(self._source), scope, elsewhere)
        if not isinstance(value, bool):
            raise BadCondition(f"{quoted(self.text)} is neither true nor false.")
        return value


def _is_present(reference: Reference, scope: Scope) -> bool:
    try:
        reference.read(scope)
    except BadReference:
        return False
    return True


@lru_cache(maxsize=1024)
def bounded_expression(text: str) -> Expression:
    """Parse a plan's expression, which is untrusted, and refuse one that is too large."""
    if len(text) > LONGEST_CONDITION:
        raise BadCondition(f"An expression has at most {LONGEST_CONDITION:,} characters. {_SPLIT}")
    code = STRING.sub(" ", text)
    open_brackets: list[bool] = []  # whether each is a loop's
    loop_depth = 0
    for token in re.finditer(rf"{_MACRO.pattern}|[][(){{}}]", code):
        open_brackets = open_brackets[:-1] if token[0] in (")", "]", "}") else [*open_brackets, token[0] not in "([{"]
        loop_depth = max(loop_depth, sum(open_brackets))
        if len(open_brackets) > MAX_BRACKETS:
            raise BadCondition(f"Its brackets nest more than {MAX_BRACKETS} deep. {_SPLIT}")
    if loop_depth > MAX_LOOP_DEPTH:
        raise BadCondition(f"It could run away. Nest at most {MAX_LOOP_DEPTH} loops. {_SPLIT}")
    return Expression(text, strict=True)


@lru_cache(maxsize=1024)
def expression(text: str) -> Expression:
    return Expression(text)
