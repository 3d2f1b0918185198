"""What holds for the arguments of any pydantic model. MODEL_SEEDS=2000 tries more of them."""

import json
import os
import random
import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import pytest
from pydantic import BaseModel

import planward
from planward.payloads import Redactor
from planward.tools.gate import Gate
from planward.tools.registry import Registry
from support.random_models import model_case, names_of
from support.rig import Rig

SEEDS = int(os.environ.get("MODEL_SEEDS", 100))


@pytest.mark.slow
def test_equal_arguments_have_one_key_in_every_process_and_others_do_not():
    def names(spelling, hash_seed):
        command = [sys.executable, "-m", "support.random_models", spelling, str(SEEDS)]
        env = os.environ | {"PYTHONHASHSEED": hash_seed}
        return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1], env=env))

    for seed, (one, same) in enumerate(zip(names("one", "1"), names("same", "2"), strict=True)):
        assert one == same, seed
        assert not set(one) & set(names_of(seed, "other")), seed
    assert seed == SEEDS - 1


@pytest.mark.slow
def test_a_tool_its_retry_its_lookup_and_its_undo_see_the_same_values():
    for seed in range(SEEDS):
        seen = calls_of(model_case(random.Random(seed)))
        assert [purpose for purpose, _ in seen] == ["call", "call", "lookup", "call", "undo"], seed
        assert all(fields_in(args) == fields_in(seen[0][1]) for _, args in seen), seed
        first, *repeats = (args for purpose, args in seen if purpose == "call")
        assert repeats == [first] * 2, seed  # which compares private attributes too
        assert all(getattr(args, "reference", None) == getattr(first, "reference", None) for args in repeats), seed


def fields_in(value):
    """Without what is private or computed, which a lookup's own model makes afresh."""
    if isinstance(value, BaseModel):
        return {name: fields_in(getattr(value, name)) for name in type(value).model_fields}
    if isinstance(value, dict):
        return {key: fields_in(item) for key, item in value.items()}
    return list(map(fields_in, value)) if isinstance(value, list | tuple) else value


def calls_of(case):
    """A keyed call and its repeat lose their replies. The lookup finds nothing, and a person has it sent again."""
    seen, replies = [], [TimeoutError(), TimeoutError(), planward.NotFound(), None, None]

    def serve(args, ctx):
        seen.append((ctx.purpose, deepcopy(args)))
        if error := replies.pop(0):
            raise error
        return {}

    template = {field.alias: f"${{args.{field.alias}}}" for field in case.hint.model_fields.values()}
    follow_ups = {"lookup": {"tool": "find", "args": template}, "undo": {"tool": "undo", "args": template}}
    policies = {"make": {"effect": "keyed", "retry": 1, **follow_ups}, "find": {"effect": "read"}, "undo": {}}
    tools = [planward.Tool(name, serve, input=case.hint, **policy) for name, policy in policies.items()]
    rig = Rig(Gate(Registry(tools, {}), Redactor()))
    rig.submit({"tool": "make", "args": case.one})
    rig.run()
    rig.resolve("retry")
    rig.run()
    rig.steer("roll_back")
    rig.run()
    return seen
