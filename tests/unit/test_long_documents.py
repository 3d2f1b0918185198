"""The quick ways to read and write large data give just what the plain ways do."""

import json
import random

import pytest
import yaml

from planward import PlanwardError, loader
from planward.contracts import values
from planward.contracts.limits import DEFAULT_LIMITS

SAMPLES = [
    "a: 1\nb:\n  - x\n  - {c: 2, d: [e, 'f g']}\n",
    "a: [NO, on, 12:30, 2026-01-05, 1_000, 0b11, 0o17, 0x1b, 1e3, -.5, ~, True, '1']\n1: =\n",
    "a: &x {k: 1, j: 2}\nb: &y {j: 3, m: 4}\nc:\n  z: 0\n  <<: [*x, *y]\n  k: 5\n",
    'a: |\n  one\n   two\n\n  é\nb: >-\n  x\n  y\n\n   z\nc: "q\n  r"\n',
    "- a\n  b\n- - c\n  - d: e\n    f: g\n---\nk: [a, b: c, {d: e}]\n",
    "a: {b: c,\n  d: [1,\n 2]} # x\n? e\n: f\n",
]
SLIPS = [
    *"a0 \n\t:?,[]{}\"'#|>-+~!%@`=\\é😀\xa0\x85\u2028\x7f",
    *[""] * 9,
    "c: ",
    "\n  ",
    "- ",
    ": ",
    "? ",
    " #x",
    "|2",
]
SLIPS += ["&x ", "&y", "*x", "<<: ", "\\/", "\\ud83d", "---\n", "...", "${a.b}", "\n\n", "!!str ", ".nan"]


def quickly(text):
    return loader._read_quickly(text, DEFAULT_LIMITS)


def exactly(text):
    return list(loader._read_exactly(text, DEFAULT_LIMITS))


@pytest.mark.slow
def test_libyaml_reads_what_ruamel_does_or_gives_up():
    assert [repr(quickly(text)) for text in SAMPLES] == [repr(exactly(text)) for text in SAMPLES]
    dice, read = random.Random(0), 0
    for _ in range(3000):
        text = dice.choice(SAMPLES)
        for _ in range(dice.randint(1, 3)):
            at = dice.randrange(len(text) + 1)
            text = text[:at] + dice.choice(SLIPS) + text[at + dice.choice([0, 0, 1, 2]) :]
        if found := quickly(text):
            read += 1
            assert repr(found) == repr(exactly(text)), text
    assert read > 400


def test_a_long_file_is_read_by_libyaml_alone(tmp_path, monkeypatch):
    shared = {"note": "two\nlines", "price": 19.9}
    plan = {"steps": [{"tool": "t", "args": {"n": n, "of": "${inputs.x}", "all": shared}} for n in range(300)]}
    (path := tmp_path / "f").write_text(yaml.safe_dump(plan))
    monkeypatch.delattr(loader, "_read_exactly")
    assert [document.data for document in loader.read_documents(path, "invalid_plan")] == [plan]


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ("k7: again", '"k7" appears twice'),
        ("zip: 01234", "starts with a zero"),
        ("b: {c: ${inputs.c}}", "put a reference in quotes"),
        ("b: *nowhere", "undefined alias"),
    ],
)
def test_a_fault_in_a_long_file_has_its_line(tmp_path, fault, why):
    (path := tmp_path / "f").write_text("".join(f"k{n}: {'x' * 100}\n" for n in range(100)) + fault)
    with pytest.raises(PlanwardError, match=f"f:101: .*{why}"):
        loader.read_documents(path, "invalid_plan")


@pytest.mark.parametrize("sort_keys", [False, True])
def test_a_huge_value_is_encoded_in_short_calls(monkeypatch, sort_keys):
    rows = [{"z": n, "a": [1e16, "é"]} for n in range(300)]
    value = {"z": {"list": [rows, 1], "by number": dict(enumerate(rows))}, "a": {str(n): n for n in range(900)}}
    lengths = []
    monkeypatch.setattr(values, "_PIECE", 500)
    for name in ("_SORTED", "_AS_WRITTEN"):

        def measured(*args, whole=getattr(values, name)):  # noqa: B008
            lengths.append(len(text := "".join(whole(*args))))
            return [text]

        monkeypatch.setattr(values, name, measured)
    plainly = json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=sort_keys)
    assert values.encode(value, sort_keys=sort_keys) == plainly and max(lengths) < 600
    assert repr(values.decode(plainly)) == repr(json.loads(plainly))
