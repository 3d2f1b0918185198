"""A single call's result, as that of `tools/call`."""

from contextlib import suppress

import jsonschema_rs
from mcp import types
from pydantic import TypeAdapter, ValidationError

from planward.contracts.messages import CallResult
from planward.contracts.segments import escalation_url
from planward.contracts.values import Json, encode
from planward.gateway.tools import RESULT, is_wrapped, output_schema
from planward.machine.call_result import SUCCEEDED
from planward.machine.tool_spec import Listing

_Media = types.ImageContent | types.AudioContent | types.ResourceLink | types.EmbeddedResource
_MEDIA = TypeAdapter(list[_Media])


def tool_result(result: CallResult, tool: Listing | None = None, console: str | None = None) -> types.CallToolResult:
    """Only `done` is no error: to a client that knows nothing of `pending`, anything else would be a success."""
    about = result.model_dump(mode="json", exclude={"output"})
    if result.state == "done":
        return _done(result, tool, about)
    words = [f"{result.state.upper()}. {result.message}"]
    if result.state == "pending":
        words.append("Call this tool again with the same arguments, and do not say that it is done until it is.")
    if result.escalation_id and console:
        about["url"] = console + escalation_url(result.escalation_id)
        words.append(f"A person can decide it at {about['url']}")
    elif result.escalation_id:
        words.append(f"Its escalation is {result.escalation_id}.")
    return types.CallToolResult(content=[_text("\n".join(words))], is_error=True, _meta={"planward/call": about})


def _done(result: CallResult, tool: Listing | None, about: dict[str, Json]) -> types.CallToolResult:
    schema = output_schema(tool) if tool else None
    output, media = (result.output, []) if schema else _without_media(result.output)
    structured = output if isinstance(output, dict) and not (tool and is_wrapped(tool)) else {RESULT: output}
    # An output may be erased, or be a reviewer's or a hook's, or date from an earlier version of the tool.
    if output is None or (schema and not jsonschema_rs.is_valid(schema, structured)):
        structured = {}
    texts = [_as_text(output), "" if result.message == SUCCEEDED and output is not None else result.message]
    content: list[types.ContentBlock] = [*(_text(text) for text in texts if text), *media]
    return types.CallToolResult(
        content=content or [_text(result.message)], structured_content=structured, _meta={"planward/call": about}
    )


def _without_media(output: Json) -> tuple[Json, list[_Media]]:
    """The MCP adapter puts a server's images and the like under `content`. As JSON they would be noise to a model."""
    blocks = output.get("content") if isinstance(output, dict) else None
    if blocks and isinstance(blocks, list) and all(isinstance(block, dict) and "type" in block for block in blocks):
        with suppress(ValidationError):
            return {name: output[name] for name in output if name != "content"}, _MEDIA.validate_python(blocks)
    return output, []


def _as_text(output: Json) -> str:
    if isinstance(output, dict) and output.keys() == {"text"} and isinstance(output["text"], str):
        return output["text"]
    return "" if output is None else encode(output)


def _text(text: str) -> types.TextContent:
    return types.TextContent(text=text)
