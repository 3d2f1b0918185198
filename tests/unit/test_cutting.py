import json

from hypothesis import given, settings
from hypothesis import strategies as st

from planward.tools.models.cutting import shorten

LINES = [{"sku": f"SKU-{n:05}", "title": "Teapot, blue " * 20, "cents": 1999} for n in range(40)]
ORDER = {"note": "Leave it by the door. " * 200, "lines": LINES, "id": 1042, "status": "shipped"}

values = st.recursive(
    st.none() | st.integers() | st.text(max_size=30) | st.text(min_size=1, max_size=4).map(lambda text: text * 150),
    lambda inner: st.lists(inner, max_size=8) | st.dictionaries(st.text("abc", max_size=5), inner, max_size=8),
)


def test_short_fields_survive_wherever_they_stand():
    shown = json.loads(shorten(ORDER, 600))
    assert (shown["id"], shown["status"], shown["lines"][0]["cents"]) == (1042, "shipped", 1999)
    assert shown["note"].startswith("Leave it") and shown["lines"][-1].endswith("more items]")


def test_json_in_text_is_cut_by_its_structure_too():
    assert json.loads(shorten(json.dumps(ORDER), 600))["status"] == "shipped"
    assert json.loads(json.loads(shorten({"body": json.dumps(ORDER)}, 600))["body"])["status"] == "shipped"


def is_part_of(shown, whole):
    if isinstance(shown, dict):
        return all(name == "[cut]" or is_part_of(part, whole[name]) for name, part in shown.items())
    if isinstance(shown, list):
        return all(map(is_part_of, shown[:-1], whole)) and (shown == whole or "[cut" in str(shown))
    return shown == whole or ("[cut: " in shown and (shown.startswith("[cut: ") or len(whole) > 100))


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(values) | st.dictionaries(st.text("abc"), values), st.integers(100, 1000))
def test_what_is_left_is_json_within_the_limit_and_no_short_value_is_altered(data, limit):
    text = shorten(data, limit)
    assert len(text) <= limit and is_part_of(json.loads(text), data)
