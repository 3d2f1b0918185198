"""Just enough of SQL's syntax to tell what a statement does with each parameter."""

import re
from dataclasses import dataclass, field
from itertools import groupby

QUOTED = re.compile(r"""\b[Ee]'(?:\\.|[^'\\])*'|'[^']*'|"[^"]*"|(\$\w*\$).*?\1|--[^\n]*|/\*.*?\*/""", re.DOTALL)
PARAMETER = re.compile(r"(?<![:\w\\]):(\w+)(?![:\w])")  # as SQLAlchemy finds them, which is in quotes too
_TOKEN = re.compile(rf"{QUOTED.pattern}|{PARAMETER.pattern}|\w+|->>?|[<>!=:]=|<>|=>|\|\||\S", re.DOTALL)

_CONDITIONS = {"WHERE", "ON", "HAVING", "CASE", "WHEN", "BY", "LIMIT", "OFFSET"}
_CLAUSES = _CONDITIONS | {"SELECT", "FROM", "JOIN", "VALUES", "SET", "RETURNING", "THEN", "ELSE"}
_SEPARATORS = _CLAUSES | {",", "AND", "OR"}
_ARITHMETIC = {"+", "-", "*", "/", "%"}
_COMPARISONS = {"=", "==", "!=", "<>", "<", "<=", ">", ">=", "IN", "IS", "BETWEEN", "LIKE", "ILIKE", "GLOB"}
_GIVE_A_NUMBER = {"ABS", "AVG", "COUNT", "JULIANDAY", "LENGTH", "ROUND", "SUM", "TOTAL", "UNIXEPOCH"}
_GIVE_AN_ARGUMENT = {"COALESCE", "IFNULL", "MAX", "MIN"}
_A_NUMBER = "0"  # stands in an expression for brackets that give a number


class _MaybeNumber(str):
    """Stands for brackets such as coalesce(code, 0), which can give a number for one row and text for another."""

    span: slice


@dataclass
class Token:
    text: str
    before: str = ""
    """The white space and comments that precede it."""

    @property
    def word(self) -> str:
        return self.text.upper()


@dataclass(frozen=True)
class _Level:
    """One depth of brackets, at one point of the statement."""

    opener: str = ""
    """The word before the bracket, such as IN or a function's name."""
    clause: str = ""
    expression: list[str] = field(default_factory=list)
    """The words at this depth between the nearest separators. Those after this point are added as they are read."""
    selected: list[str] = field(default_factory=list)
    """In a subquery, the expression that it gives."""

    @property
    def compares(self) -> bool:
        operators = [word for word in self.expression if word in _ARITHMETIC | _COMPARISONS]
        is_assignment = self.clause == "SET"
        return self.clause in _CONDITIONS or len(operators) > is_assignment


@dataclass(frozen=True)
class Use:
    """One place where a parameter stands."""

    name: str
    position: int
    levels: tuple[_Level, ...]
    """Innermost first."""

    @property
    def function(self) -> str:
        """The word before the brackets, if the parameter is alone between them or their commas."""
        level = self.levels[0]
        return level.opener if len(level.expression) == 1 and not level.clause else ""

    @property
    def is_null_test(self) -> bool:
        return self.levels[0].expression[1:] in (["IS", "NULL"], ["IS", "NOT", "NULL"])

    @property
    def numeric_unless_text(self) -> list[slice] | None:
        """None unless it is compared with a number. Otherwise the spans of tokens that may give text after all."""
        level = self.levels[self.function == "IN"]
        words = level.expression[2:] if level.clause == "SET" else level.expression
        operators = [word for word in words if word in _COMPARISONS]
        if len(operators) != 1 or {"LIKE", "GLOB", "||", "->", "->>", "OVER", "FILTER"} & set(words):
            return None
        left, *right = (list(side) for cut, side in groupby(words, lambda word: word in (*operators, "AND")) if not cut)
        others = right if self.function != "IN" and f":{self.name}".upper() in left else [left]
        if not all(map(_is_numeric, others)):
            return None
        uncomputed = (word for side in others if not _ARITHMETIC & set(side) for word in side)
        return [word.span for word in uncomputed if isinstance(word, _MaybeNumber)]

    @property
    def takes_json_text(self) -> bool:
        """Whether text here is read as JSON, or only stored or passed on. Otherwise it is compared or computed with."""
        for level in self.levels:
            if {"->", "->>"} & set(level.expression[1:2]) and level.expression[0].startswith(":"):
                return True
            if level.compares:
                return False
            if level.opener == "CAST":
                return bool({"TEXT", "VARCHAR", "JSON", "JSONB", "BLOB"} & set(level.expression))
            if level.opener.startswith("JSON"):
                return True
        return True


def tokens_of(sql: str) -> list[Token]:
    """With brackets put around a parameter that follows IN."""
    tokens: list[Token] = []
    end = 0
    for found in _TOKEN.finditer(sql):
        if not found[0].startswith(("--", "/*")):
            token, end = Token(found[0], sql[end : found.start()]), found.end()
            is_bare = tokens and tokens[-1].word == "IN" and PARAMETER.fullmatch(token.text)
            tokens += [Token("("), token, Token(")")] if is_bare else [token]
    return tokens


def uses_in(tokens: list[Token]) -> list[Use]:
    uses, levels, starts = [], [_Level()], []
    for position, token in enumerate(tokens):
        word, level = token.word, levels[-1]
        if word == "(":
            levels.append(_Level(tokens[position - 1].word))
            starts.append(position - (levels[-1].opener in _GIVE_AN_ARGUMENT))
        elif word == "CASE":
            levels.append(_Level(word, word))
            starts.append(position)
        elif len(levels) > 1 and word == ("END" if level.opener == "CASE" else ")"):
            levels.pop()
            levels[-1].expression.append(_stand_in(level, slice(starts.pop(), position + 1)))
        elif word in _SEPARATORS and not _continues(level.expression, word):
            selected = level.expression if level.clause == "SELECT" else level.selected
            levels[-1] = _Level(level.opener, word if word in _CLAUSES else level.clause, selected=selected)
        else:
            level.expression.append(word)
            if PARAMETER.fullmatch(token.text):
                uses.append(Use(token.text[1:], position, tuple(reversed(levels))))
    return uses


def _continues(expression: list[str], word: str) -> bool:
    """BETWEEN's AND and the FROM of IS DISTINCT FROM separate nothing."""
    if word == "AND":
        return "BETWEEN" in expression and "AND" not in expression
    return word == "FROM" and expression[-1:] == ["DISTINCT"]


def _stand_in(level: _Level, span: slice) -> str:
    """The word for closed brackets in the expression around them."""
    passes_on = level.opener in {*_GIVE_AN_ARGUMENT, *_SEPARATORS, "NOT"} or not level.opener.isidentifier()
    if passes_on and _is_numeric(level.selected or level.expression):
        word = _MaybeNumber(_A_NUMBER)
        word.span = span
        return word
    return _A_NUMBER if level.opener in _GIVE_A_NUMBER else "()"


def _is_numeric(expression: list[str]) -> bool:
    if expression == ["*"] or {"||", "->", "->>"} & set(expression):
        return False
    return any(word in _ARITHMETIC or word.isdigit() for word in expression)
