import pytest

from planward import PlanwardError
from planward.environment import expand_url
from planward.store.archive.location import locate


@pytest.mark.parametrize(
    ("value", "setting", "expected"),
    [
        ("redis://:p%3F@h:1", "env:THEIRS", "redis://:p%3F@h:1"),
        ("rediss://h\n", "env:THEIRS?ssl_cert_reqs=none", "rediss://h?ssl_cert_reqs=none"),
        ("redis://h?db=1&prefix=a:", "env:THEIRS?prefix=b:", "redis://h?db=1&prefix=b:"),
        ("redis://h", "redis://other", "redis://other"),
    ],
)
def test_a_url_may_name_a_variable_and_set_options_on_it(value, setting, expected, monkeypatch):
    monkeypatch.setenv("THEIRS", value)
    assert expand_url(setting, "It") == expected


@pytest.mark.parametrize(("url", "complaint"), [("env:UNSET_URL", "is not set"), ("env:redis://:secret@h", "name")])
def test_a_wrong_variable_is_an_error_that_shows_no_password(url, complaint):
    with pytest.raises(PlanwardError, match=complaint) as raised:
        expand_url(url, "It")
    assert "secret" not in str(raised.value)


def test_the_archive_takes_a_platforms_url_only_when_asked(monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgres://127.0.0.1/app")
    assert locate(None) is None
    monkeypatch.setenv("PLANWARD_ARCHIVE_URL", "env:DATABASE_URL")
    assert locate(None).url == "postgres://127.0.0.1/app"
