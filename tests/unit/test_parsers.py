"""Properties of the parsers that read what strangers and models write. The examples are the same on every run."""

import json
from contextlib import suppress
from datetime import timedelta

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from planward import PlanwardError
from planward.contracts.durations import LONGEST, parse_duration
from planward.contracts.references import BadReference, Reference, split
from planward.contracts.values import encode
from planward.loader import read_documents
from planward.machine.steps.agent.decisions import Act, Finish, decisions_in

seeded = settings(derandomize=True, database=None, deadline=None)


def soup(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=12).map("".join)


texts = soup("//", "/*", "*/", ",]", ",}", '"', "\\", "\n", "```", "é", "\ufeff", "\u2028", " ", "${")
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
gaps = st.sampled_from(["", " ", "\r\n", '// "a", ]\n', "/* ' \" // \n*/"])


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("parsers") / "f"

    def read(raw):
        path.write_bytes(raw)
        return [document.data for document in read_documents(path, "invalid_plan")]

    return read


def loosely(value, draw):
    """As JSON, with comments anywhere and trailing commas."""
    if isinstance(value, dict):
        ends, parts = "{}", [f"{encode(key)}{draw(gaps)}:{loosely(item, draw)}" for key, item in value.items()]
    elif isinstance(value, list):
        ends, parts = "[]", [loosely(item, draw) for item in value]
    else:
        return draw(gaps) + encode(value) + draw(gaps)
    comma = "," if parts and draw(st.booleans()) else ""
    return f"{ends[0]}{draw(gaps)}{','.join(parts)}{comma}{draw(gaps)}{ends[1]}"


@seeded
@given(values, st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]), st.sampled_from(["", "```"]), st.data())
def test_cleaning_json_up_never_changes_a_value(read, value, encoding, fence, data):
    text = f"{fence}\n{loosely({'a': value}, data.draw)}\n{fence}"
    assert encode(read(text.encode(encoding))) == encode([{"a": value}])


@seeded
@given(
    soup(*"{}[]\",:'\n\t\\-?", "a", "a: ", "&a ", "*a", "<<: ", "!!", "1e999", "01", "//", "/*", "```", "\0", "\xa0")
)
def test_any_file_is_json_data_or_is_refused_in_words(read, text):
    with suppress(PlanwardError):
        encode(read(text.encode()))


@seeded
@given(soup("${", "$${", "}", "inputs", ".a", ".0", "[0]", '["', '"]', "\\u00e9", "\\", "é", "٣", "$", "\n", "${a}"))
@example('${a["\\ud83d"]}')
def test_a_reference_is_shown_as_it_can_be_written(text):
    with suppress(BadReference):
        for piece in split(text):
            assert not isinstance(piece, Reference) or split(str(piece)) == [piece]


@seeded
@given(soup(*"019.-eE PTSDW٣", "ms", "s", "h", "seconds", "9" * 15) | st.floats() | st.integers())
def test_a_duration_is_in_range_and_survives_being_stored(written):
    try:
        duration = parse_duration(written)
    except ValueError as error:
        assert "duration" in str(error)
    else:
        assert timedelta(0) <= duration <= LONGEST and parse_duration(duration.total_seconds()) == duration


@seeded
@given(
    st.dictionaries(st.sampled_from(["action", "args", "finish", "save_as", "sources"]), values), texts, st.booleans()
)
@example({"finish": True, "sources": "\ud83d"}, "", False)
def test_any_reply_is_one_decision_that_can_be_stored(written, prose, native):
    text = json.dumps(written)
    calls = [{"name": "finish" if "finish" in written else "t", "arguments": text}] if native else []
    [decision] = decisions_in({"text": f"{prose} {text}", "calls": calls, "stop": "done"})
    encode(vars(decision)).encode()
    if isinstance(decision, Act) and not native:
        assert (decision.action, decision.args) == (written["action"], written.get("args") or {})
    if isinstance(decision, Finish):
        assert native or written.get("finish") is True
