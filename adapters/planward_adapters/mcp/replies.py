"""What a server's reply gives a plan, and what its errors prove."""

from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from mcp import types
from pydantic_core import from_json

import planward
from planward.payloads import Prose, parse_reply
from planward_adapters.settings import REFUSALS, condition_on


class ToolError(Exception):
    """The tool says that it failed, and may have done part of its work first."""


class ErrorRule(planward.Options):
    """A configured rule that gives an error kind to a reply with `isError`."""

    tool: str = "*"
    when: Annotated[str, condition_on("text")] = "true"
    kind: Literal["unavailable", "invalid_args", "rejected", "not_found", "unauthorized", "unknown"]


def error_of(result: types.CallToolResult, name: str, rules: Iterable[ErrorRule], effect: str) -> Exception:
    text = _text_of(result)
    message = text or "The tool reported an error."
    for rule in rules:
        try:
            if fnmatchcase(name, rule.tool) and planward.Condition(rule.when, "text").holds({"text": text}):
                return REFUSALS.get(rule.kind, ToolError)(message)
        except ValueError as error:
            return ToolError(f"{message} (A rule under errors cannot be evaluated: {error})")
    return planward.Rejected(message) if effect == "read" else ToolError(message)


def output_of(result: types.CallToolResult, purpose: str, *, json_text: bool, has_schema: bool) -> Any:
    text, output = _text_of(result), result.structured_content
    if output is not None:
        # The SDK has rounded its long decimals. The copy that servers send as text still has every digit.
        with suppress(ValueError):
            output = parse_reply(text) if from_json(text) == output else output
    elif not json_text:
        output = {"text": text}
    else:
        try:
            from_json(text, allow_inf_nan=False)
            output = parse_reply(text)
        except ValueError:
            if purpose == "lookup":  # as `{text}`, "No such order" would count as the order
                raise ToolError(f"The reply is not JSON, so it settles nothing: {text}") from None
            output = {"text": text}
    if purpose == "lookup" and output in ({"text": text}, {"result": text}):  # the SDK wraps a string as the second
        return Prose(output)
    others = [block for block in result.content if not isinstance(block, types.TextContent)]
    if not others or has_schema:
        return output
    content = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in others]
    has_room = isinstance(output, dict) and "content" not in output
    return (output if has_room else {"value": output}) | {"content": content}


def _text_of(result: types.CallToolResult) -> str:
    return "\n".join(block.text for block in result.content if isinstance(block, types.TextContent))
