import io
import sys
from pathlib import Path

import pytest

from planward import PlanwardError
from planward.loader import read_documents

DATA = {"a": ["é // /* ,]", 1]}
JSON = '{"a": ["é // /* ,]", 1]}'


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content):
        Path("f").write_bytes(content if isinstance(content, bytes) else content.encode())
        return {document.source: document.data for document in read_documents("f", "invalid_plan")}

    return read


@pytest.mark.parametrize(
    "content",
    [
        JSON,
        JSON.encode("utf-8-sig"),
        *(JSON.encode(f"utf-{form}") for form in ("16", "16-le", "16-be", "32", "32-be")),
        f"\n```json\r\n{JSON}\r\n```\r\n",
        '// it\'s "ours"\r{ /* one\n two */ "a": ["é // /* ,]", 1, // last\n],} // end',
        '---\na:\r\n  - "é // /* ,]"  # note\r\n  - 1\r\n',
        '```yaml\n{a: ["é // /* ,]", 1]}\n```',
    ],
)
def test_ways_to_save_the_same_data(read, content):
    assert read(content) == {"f": DATA}


def test_several_documents_are_named_by_line(read):
    assert read('{"a": 1}\n\n{"a": 2}\n') == read("a: 1\n---\na: 2\n") == {"f:1": {"a": 1}, "f:3": {"a": 2}}
    assert read('\ufeff{"a": 1}\n\ufeff{"a": 2}\n') == {"f:1": {"a": 1}, "f:2": {"a": 2}}  # two files, joined
    assert read("# nothing\n") == {}


@pytest.mark.parametrize("text", ["NO", "on", "12:30", "2026-01-05", "1_000", "1_0.5", "0b11", "=", "<<", "a\xa0b"])
def test_yaml_leaves_text_as_text(read, text):
    assert read(f"1: {text}") == {"f": {"1": text}}


@pytest.mark.parametrize("template", ['{"a": ?}', "a: ?"])
def test_a_number_that_a_float_keeps_is_read(read, template):
    numbers = f"[19.90, 1e3, 0.30000000000000004, 0.10000000000000001, 1.5000000000000000000000, {2**70}]"
    assert read(template.replace("?", numbers)) == {"f": {"a": [19.9, 1000.0, 0.1 + 0.2, 0.1, 1.5, 2**70]}}


def test_yamls_bytes_are_base64(read):
    assert read("a: !!binary |\n  +/8A\n  YQ==\n") == {"f": {"a": "+/8AYQ=="}}


def test_yaml_numbers_merges_and_a_fence_inside_text(read):
    found = read("a: &a {x: 0.5, y: 0x1b}\nb: {<<: *a, x: -2}\nc: |\n  ```\n")["f"]
    assert found == {"a": {"x": 0.5, "y": 27}, "b": {"x": -2, "y": 27}, "c": "```\n"}


@pytest.mark.parametrize(
    ("content", "line", "why"),
    [
        ('{"a": 1,\n "b"}', 2, "not valid JSON"),
        ('{"a":\n 1O}', 2, "not valid JSON"),
        ('{"a": [,]}', 1, "not valid JSON"),
        ('{"a": [1,,]}', 1, "not valid JSON"),
        ('{"a": 1}\n/* never closed', 2, "not valid JSON"),
        ('```\n/* a\nb */\n{"a": ?}\n```', 4, "column 7"),
        ("{'a': None}", 1, "double quotes"),
        ('{"a": 1,\n"b": {"c": 1,\n"c": 2},\n"d": 1}', 3, '"c" appears twice'),
        ('{"a": 1,\n"b": NaN\n}', 2, "NaN is not a JSON number"),
        ('{"a": 1}\n{"a": "cut', 2, "ends in the middle"),
        (f"```json\n{JSON}\n", 1, "never closed"),
        (f"Do not run this:\n```\n{JSON}\n```", 2, "text outside"),
        (f"```\n{JSON}\n```\n```\n{JSON}\n```", 1, "text outside"),
        ("a: 1\nb: é".encode("cp1252"), 2, "not UTF-8"),
        ("a: 1\nb: \0", 2, "U+0000"),
        ("a: 1\nb: .nan", 2, ".nan is not a JSON number"),
        ('{"a": 1,\n"b": 1e999\n}', 2, "1e999 is too large"),
        ('{"a": 1,\n"b": "é'.encode()[:-1], 2, "cut off"),
        ("a: 1\nb: 2".encode("utf-16")[:-1], 2, "cut off"),
        ('{"a": 1,\n"b": 12345678901234567.89\n}', 2, "write it as text"),
        ('{"a": 1e-999}', 1, "write it as text"),
        ('{"a": 1e-99999999999999999999999}', 1, "write it as text"),
        ("a: 1\nb: 0.1234567890123456789", 2, "write it as text"),
        ("a: 1\nphone: +4915112345678", 2, "Put it in quotes"),
        ("a: 1\nwallet: 0x52908400098527886E0F7030069857D2E4169EE7", 2, "Put it in quotes"),
        ("a: 1\nzip: 01234", 2, "starts with a zero"),
        ("a: &a {x: 1}\nb:\n  <<: *a\n  y: 1\n  y: 2", 5, '"y" appears twice'),
        ("a:\n\tb: 1", 2, "tab"),
        ("a:\n  b:\xa01", 2, "no-break space"),
        ("a:\n\xa0\xa0b: 1", 2, "no-break space"),
        ("a:\xa01\nb: 2", 1, "no-break space"),
        ("a: 1\nb: {c: ${inputs.c}}", 2, "put a reference in quotes"),
        ("a: {{name}}", 1, "A key must be text"),
        ("a: !!bool maybe", 1, "a tag"),
        ("%YAML 1.3\n---\na: 1", 1, "a directive"),
        ("a: !!python/name:len", 1, "tag"),
    ],
)
def test_a_fault_names_its_file_line_and_cause(read, content, line, why):
    with pytest.raises(PlanwardError) as caught:
        read(content)
    assert str(caught.value).startswith(f"f:{line}: ")
    assert why in str(caught.value)


@pytest.mark.parametrize("whole", ['{"a": [1, {"b": "}"},], /* } */ "c": true,}', f"```json\n{JSON}\n```"])
def test_json_cut_off_anywhere_is_refused(read, whole):
    assert read(whole)
    for end in range(1, len(whole)):
        with pytest.raises(PlanwardError):
            read(whole[:end])


def test_files_that_would_exhaust_the_reader(read):
    doubling = "".join(f"k{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))
    with pytest.raises(PlanwardError, match="aliases expand"):
        read(f"k0: &a0 [1]\n{doubling}")
    with pytest.raises(PlanwardError, match="aliases expand"):
        read(f"a: &a {'x' * 10_000}\nb: [{'*a,' * 1000}]")
    with pytest.raises(PlanwardError, match=r"f:2: This YAML document has .*limits\.yaml_size"):
        read("a: 1\n---\nsteps:\n" + "- tool: t\n" * 1_000_000)
    with pytest.raises(PlanwardError, match=r"limits\.file_size"):
        read_documents("/dev/zero", "invalid_plan")
    for content in ("&a [*a]", '{"a":' * 100_000):
        with pytest.raises(PlanwardError, match="nested too deeply"):
            read(content)


def test_standard_input_and_a_missing_file(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(JSON.encode())))
    [document] = read_documents("-", "invalid_plan")
    assert (document.source, document.data) == ("<stdin>", DATA)
    with pytest.raises(PlanwardError, match=r"gone\.json: No such file"):
        read_documents(tmp_path / "gone.json", "invalid_plan")
