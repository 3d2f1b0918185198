import pytest

from planward import PlanwardError, Tool
from planward.contracts.policy import ToolPolicy
from planward.tools.registry import Registry


def tool(pin, **policy):
    name, _, version = pin.partition("@")
    return Tool(name, print, input={"properties": {"id": {}}}, version=version or "1", **policy)


def registry(*tools, settings=None):
    return Registry(tools, {name: ToolPolicy(**policy) for name, policy in (settings or {}).items()})


def test_an_effect_that_cannot_be_true_of_a_tool_is_refused():
    mail = Tool("mail", None, input={}, effects=["write"])
    with pytest.raises(PlanwardError, match=r"tools\.mail\.effect: keyed cannot be true of it"):
        Registry([mail], {"*": ToolPolicy(effect="keyed")})


def test_a_bare_name_is_the_highest_version_that_is_not_deprecated():
    found = registry(tool("a@10"), tool("a@9"), tool("a@11", deprecated={}), tool("old", deprecated={}))
    assert [found[name].pin for name in ("a", "a@9", "a@11", "old")] == ["a@10", "a@9", "a@11", "old@1"]
    assert found.find("a@1") is None
    assert found.not_found("a@1") == 'a has no version "1". It has 9, 10, 11.'


def test_settings_merge_from_the_tool_through_globs_and_name_to_version():
    settings = {
        "s.a@2": {"timeout": 4},
        "s.a": {"timeout": 3},
        "*": {"timeout": 1, "max_wait": 7},
        "s.*": {"timeout": 2},
    }
    found = registry(tool("s.a", effect="keyed", timeout=9), tool("s.a@2"), tool("s.b"), tool("t"), settings=settings)
    assert [found.spec(entry.pin).timeout for entry in found] == [3, 4, 2, 1]
    assert (found.spec("s.a@1").effect, found.spec("s.a@1").max_wait) == ("keyed", 7)


def test_defaults():
    facts = registry(tool("a")).spec("a@1")
    assert (facts.effect, facts.timeout, facts.key_ttl, facts.max_wait) == ("write", 30, 86400, 3600)
    assert (facts.backoff.retries, facts.breaker_failures, facts.breaker_cooldown) == (2, 5, 30)


def test_a_glob_gives_a_lookup_to_writes_only():
    found = registry(tool("pay"), tool("find@3", effect="read"), settings={"*": {"lookup": {"tool": "find"}}})
    assert (found.spec("pay@1").lookup, found.spec("pay@1").settle) == ("find@3", 30)
    assert found.spec("find@3").lookup is None


@pytest.mark.parametrize(
    ("policy", "path", "why"),
    [
        ({"lookup": {"tool": "fnd"}}, "lookup.tool", 'Did you mean "find"?'),
        ({"verify": {"tool": "pay"}}, "verify.tool", "does not have effect: read"),
        ({"lookup": {"tool": "find", "args": {"idd": "${key}"}}}, "lookup.args.idd", 'Did you mean "id"?'),
        ({"deprecated": {"replacement": "pay@2"}}, "deprecated.replacement", 'no version "2"'),
    ],
)
def test_a_policy_names_real_tools(policy, path, why):
    with pytest.raises(PlanwardError) as caught:
        registry(tool("pay", **policy), tool("find", effect="read"))
    [problem] = caught.value.problems
    assert problem.path == f"tools.pay.{path}"
    assert why in problem.message


def test_a_repeated_tool_and_a_glob_that_matches_nothing_are_refused():
    with pytest.raises(PlanwardError) as caught:
        registry(tool("a"), tool("a"), settings={"b.*": {}})
    assert str(caught.value) == 'Two tools are named a@1.\ntools["b.*"]: There is no tool "b.*".'
