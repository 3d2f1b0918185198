"""What the real providers refuse. Each function yields its reasons. A model's name selects its maker's own rules."""

import re
from itertools import pairwise

NAME = r"[a-zA-Z0-9_-]{1,64}"


def refusal(path, body):
    rules = {"completions": _chat, "responses": _responses, "messages": _anthropic}[path.rpartition("/")[2]]
    return next(rules(body), None)


def _tool(name, schema):
    if not re.fullmatch(NAME, name):
        yield f"Invalid tool name {name!r}."
    if schema.get("type") != "object" or schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "not"}:
        yield "A schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level."


def _arrays(schema):
    if isinstance(schema, dict):
        if "array" in schema.get("type", ()) and "items" not in schema:
            yield "Invalid schema for function: array schema missing items."
        named = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
        for part in [*named, *schema.get("anyOf", ()), schema.get("items")]:
            yield from _arrays(part)


def _pairs(calls, results, pattern):
    if len(set(calls)) < len(calls) or calls != results:
        yield f"Each call needs an id of its own and one result, but {calls} have {results}."
    yield from (f"Tool call id was {one} but must match {pattern}." for one in calls if not re.fullmatch(pattern, one))


def _chat(body):
    model, messages = body["model"], body["messages"]
    for function in (tool["function"] for tool in body.get("tools", ())):
        yield from _tool(function["name"], function["parameters"])
        yield from _arrays(function["parameters"])
    calls = [call["id"] for message in messages for call in message.get("tool_calls", ())]
    results = [message["tool_call_id"] for message in messages if message["role"] == "tool"]
    yield from _pairs(calls, results, r"[a-zA-Z0-9]{9}" if "stral" in model else ".+" if "/" in model else ".{1,40}")
    if model.startswith("gpt-6") and body.get("tools") and body.get("reasoning_effort") != "none":
        yield (
            f"Function tools with reasoning_effort are not supported for {model} in /v1/chat/completions. "
            "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
        )
    for before, role in pairwise(message["role"] for message in messages):
        if "stral" in model and role == "user" and before in ("tool", "user"):
            yield f"Unexpected role 'user' after role '{before}'"
    for message in (message for message in messages if "tool_calls" in message):
        details = message.get("reasoning_details", ())
        if model.startswith("google/") and message["tool_calls"][0]["id"] not in [one.get("id") for one in details]:
            yield "Function call is missing a thought_signature."
        if model.startswith("anthropic/") and not all(one.get("signature") and one.get("text") for one in details):
            yield "Invalid `signature` in `thinking` block"


def _responses(body):
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming  # slow to import

    yield from (f"Unknown parameter: {name}." for name in body.keys() - ResponseCreateParamsStreaming.__annotations__)
    for tool in body.get("tools", ()):
        yield from _tool(tool["name"], tool["parameters"])
        yield from _arrays(tool["parameters"])
    items = body["input"]
    calls = [item["call_id"] for item in items if item["type"] == "function_call"]
    yield from _pairs(calls, [item["call_id"] for item in items if item["type"] == "function_call_output"], ".{1,64}")
    for item, after in pairwise([*items, {}]):
        if item["type"] != "reasoning":
            continue
        if "summary" not in item or "status" in item:
            yield "A reasoning item needs a summary, and takes no status."
        if body.get("store") is False and not item.get("encrypted_content"):
            yield "Item not found. Items are not persisted when `store` is set to false."
        is_followed = after.get("type") in ("reasoning", "function_call") or after.get("role") == "assistant"
        if not is_followed or ("id" in item and "id" not in after):
            yield "Item of type 'reasoning' was provided without its required following item."


def _anthropic(body):
    for tool in body.get("tools", ()):
        yield from _tool(tool["name"], tool["input_schema"])
        if not all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for name in tool["input_schema"]["properties"]):
            yield "Property keys should match pattern '^[a-zA-Z0-9_.-]{1,64}$'"
    blocks = [block for message in body["messages"] for block in message["content"]]
    calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
    yield from _pairs(calls, [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"], NAME)
    if any(block["type"] == "text" and not block["text"].strip() for block in blocks):
        yield "Text content blocks must contain non-whitespace text."
