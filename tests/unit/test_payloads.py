import decimal

import pytest

from planward.payloads import Redacted, Redactor, number, parse_reply, says_more

ITEMS = {"items": [{"id": 1}, {"id": 2}]}


@pytest.mark.parametrize("text", ["19.90", "1e16", "-0.0", "0.10000000000000001", "1.5000000000000000000000000000000"])
def test_a_number_that_a_float_holds_is_one(text):
    assert number(text) == float(text)


@pytest.mark.parametrize(
    "text", ["1.000000000000000222", "12345678901234567.89", "1e999", "1e-999", "1e9999999", "1e" + "9" * 30]
)
def test_any_other_number_stays_text_whatever_the_decimal_context(text):
    with decimal.localcontext(prec=2, traps=[]):
        assert number(text) == text
    assert parse_reply(f"[{text}]") == [text]


def test_neither_of_two_values_for_one_name_is_dropped():
    assert parse_reply('{"a": 1, "a": 1}') == {"a": 1}
    with pytest.raises(ValueError, match="two values"):
        parse_reply('[{"a": 1, "a": 2}]')


@pytest.mark.parametrize(
    "fields",
    [
        {"more": True},
        {"hasMore": "true"},
        {"IsTruncated": True},
        {"isLast": False},
        {"next": "https://shop.example/orders?page=2"},
        {"next": "b3JkZXI6Mg"},
        {"next_page_uri": "/orders?page=2"},
        {"@odata.nextLink": "orders?skip=2"},
        {"nextRecordsUrl": "/query/01g"},
        {"links": {"next": "/orders?page=2"}},
        {"_links": {"next": {"href": "/orders?page=2"}}},
        {"links": [{"rel": "next", "href": "/orders?page=2"}]},
        {"paging": {"next": {"after": "2"}}},
        {"response_metadata": {"next_cursor": "c"}},
        {"data": {"shop": {"id": 1, "orders": {"pageInfo": {"hasNextPage": True}}}}},
        {"cursor": "c"},
        {"offset": "itr/rec"},
        {"total": 3},
        {"total_count": 3, "incomplete_results": False},
        {"meta": {"pagination": {"total": "3"}}},
        {"page": 1, "total_pages": 2},
        {"page": 1, "num_pages": 2},
        {"hits": {"total": {"value": 50, "relation": "eq"}, "hits": [{"_id": "1"}]}},
        {"additional_data": {"pagination": {"more_items_in_collection": True}}},
        {"hasMoreElements": True},
        {"pagination": {"next_key": "k"}},
        {"nextPageKey": "k"},
        {"next_starting_after": "k"},
        {"total_rows": 3},
        {"numFound": 3},
    ],
    ids=str,
)
def test_signs_of_more(fields):
    assert says_more(ITEMS | fields)


@pytest.mark.parametrize(
    "page",
    [
        None,
        [{"has_more": True}],
        {"items": [{"next": "/a", "more": True}]},
        {"next_payment_date": "2031-03-31", "next": "Tuesday", "total": 1250},
        ITEMS | {"id": 7, "next": "review", "total": 1250},
        ITEMS | {"has_more": False, "next_cursor": "c"},
        ITEMS | {"has_more": "false"},
        ITEMS | {"pageInfo": {"hasNextPage": False, "endCursor": "c"}},
        ITEMS | {"next": None, "cursor": "c"},
        ITEMS | {"next_cursor": "0"},
        ITEMS | {"pagination": {"next_key": None}},
        ITEMS | {"total": {"value": 2, "relation": "eq"}},
        ITEMS | {"total": {"value": 1250, "currency": "EUR"}},
        ITEMS | {"total": 2, "offset": 0, "page": 1, "total_pages": 1},
    ],
    ids=str,
)
def test_what_is_no_sign_of_more(page):
    assert not says_more(page)


@pytest.mark.parametrize(
    "spelling",
    [
        'pä ss/"word',
        "p%C3%A4%20ss%2F%22word",
        "p%C3%A4+ss%2F%22word",
        r"p\u00e4 ss/\"word",
        r"p\u00e4 ss\/\"word",
        r"pä ss/\"word",
        r"pä ss\/\"word",
    ],
)
def test_each_spelling_of_a_secret_is_redacted_and_marked(spelling):
    [(key, [changed, kept])] = Redactor(['pä ss/"word'], mark=True)({spelling: [f"<{spelling}>", "[redacted]"]}).items()
    assert (key, changed, kept) == ("[redacted]", "<[redacted]>", "[redacted]")
    assert [type(text) for text in (key, changed, kept)] == [Redacted, Redacted, str]


def test_a_short_secret_is_redacted_only_on_request_and_never_inside_the_placeholder():
    secrets = ["act", "a-long-act"]
    assert Redactor(secrets)("act a-long-act") == "act [redacted]"
    assert Redactor(secrets, shortest=1)("act a-long-act") == "[redacted] [redacted]"
