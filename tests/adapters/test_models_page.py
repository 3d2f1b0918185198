"""The configuration and the driver of docs/reference/models.md, as they stand there."""

from contextlib import closing

import pytest
from ruamel.yaml import YAML

from planward import ModelReply, ModelRequest
from support.model_server import KEY, ModelServer, whole
from support.pages import blocks_of


@pytest.mark.slow
def test_the_configuration_runs_a_turn_through_a_rate_limit(site):
    [configuration] = blocks_of("reference/models.md", "yaml")
    site.configure(models=YAML(typ="safe").load(configuration)["models"])
    rules = {"cents": {"action": "bank.balance", "path": "balance"}}
    agent = {"goal": "Find it", "mode": "leaf", "allowed_actions": ["bank.balance"], "output_rules": rules}
    plan = site.write("plan.yaml", {"steps": [{"agent": agent}]})
    assert site.cli("check", plan).returncode == 0  # with no variable set
    call = {"id": "a", "function": {"name": "bank__balance", "arguments": '{"ref": "main"}'}}
    with closing(ModelServer()) as server:
        server.answers += [whole({}, 429), whole({"choices": [{"message": {"tool_calls": [call]}}]})]
        site.env |= {"MODEL_URL": server.url, "MODEL_KEY": KEY, "CAREFUL_MODEL": "large", "ANTHROPIC_API_KEY": KEY}
        done = site.cli("run", plan)
    assert done.returncode == 0, done.stderr
    assert [request.body["temperature"] for request in server.requests] == [0, 0]
    assert len(site.bank.asked("balance", "main")) == 1


def test_the_driver():
    [source], names, chunks = blocks_of("reference/models.md", "python"), {}, []
    exec(source, names)
    request = ModelRequest(messages=[], tools=[], timeout=1, on_chunk=chunks.append)
    assert names["Parrot"](driver="parrot", says="Hello").ask(request) == ModelReply(text="Hello")
    assert chunks == ["Hello"]
