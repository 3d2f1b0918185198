"""The manual's drawing of the effect table. `python -m support.effect_diagram` writes it."""

import re
from collections import defaultdict
from pathlib import Path

from planward.machine.effects.transitions import TABLE, Saw, Then

PAGE = Path(__file__).parents[2] / "docs/reference/guarantees.md"
_DRAWN = re.compile(r"(?<=<!-- drawn from the effect table -->\n).*?(?=<!-- end -->)", re.DOTALL)
_RARE = {Saw.OUTLIVED, Saw.INHERITED, Saw.FORGOTTEN, Saw.FORGOTTEN_OTHER}


def current_page():
    return _DRAWN.sub(lambda _: "\n".join([*_diagram(), "", *_rows_that_send(), ""]), PAGE.read_text())


def _diagram():
    """The usual moves: those with no condition, on evidence that is not rare."""
    arrows = defaultdict(list)
    for row in TABLE:
        if row.moves and not row.condition and row.saw not in _RARE:
            for effect in row.effects:
                if effect is not row.moves[-1]:
                    arrows[f"{effect.__name__} --> {row.moves[-1].__name__}"].append(row.saw.value)
    lines = [f"    {arrow}: {'<br>'.join(labels)}" for arrow, labels in arrows.items()]
    return ["```mermaid", "stateDiagram-v2", "    [*] --> NotMade", *lines, "```"]


def _rows_that_send():
    yield from [
        "A write is scheduled again only in these cases:",
        "",
        "| State | Evidence | Condition |",
        "|---|---|---|",
    ]
    for index, row in enumerate(TABLE):
        if row.then is Then.SEND:
            earlier = [one for one in TABLE[:index] if one.saw is row.saw and set(one.effects) & set(row.effects)]
            conditions = [f"unless {one.condition.__doc__}" for one in earlier]
            conditions += [f"if {row.condition.__doc__}"] if row.condition else []
            effects = " or ".join(effect.__name__ for effect in row.effects)
            yield f"| {effects} | {row.saw.value} | {', and '.join(conditions)} |"


if __name__ == "__main__":
    PAGE.write_text(current_page())
