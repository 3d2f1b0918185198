"""Anthropic's Messages API."""

import json
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Literal

import httpx2

import planward
from planward.payloads import parse_reply
from planward_adapters.models.history import presentable
from planward_adapters.models.schemas import Aliases
from planward_adapters.models.sdk import Draft, SdkDriver, TokenLimit

if TYPE_CHECKING:
    import anthropic

_STOPS: dict[str, Literal["done", "cut_off", "blocked"]] = {
    "max_tokens": "cut_off",
    "model_context_window_exceeded": "cut_off",
    "pause_turn": "cut_off",
    "refusal": "blocked",
}
_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens")


class Anthropic(SdkDriver):
    package = "anthropic"

    base_url: str = "https://api.anthropic.com"
    max_reply_tokens: TokenLimit = 4096  # the API has no default

    def _connect(self, **settings: Any) -> "anthropic.Anthropic":
        import anthropic

        return anthropic.Anthropic(**settings)

    def _body(self, request: planward.ModelRequest) -> dict[str, Any]:
        messages, aliases = presentable(request.messages), _aliases(request)
        turns: list[dict[str, Any]] = []
        for message in messages:
            if message["role"] == "system":
                continue
            role = "assistant" if message["role"] == "assistant" else "user"
            # The results of one reply's calls must all be in the one message that follows it.
            if not turns or turns[-1]["role"] != role:
                turns.append({"role": role, "content": []})
            turns[-1]["content"] += _blocks(message, aliases) if request.tools else _as_text(message)
        return {
            "system": "\n\n".join(message["content"] for message in messages if message["role"] == "system") or None,
            "messages": turns,
            "tools": [_tool(tool, aliases[tool["name"]]) for tool in request.tools] or None,
        }

    def _send(self, fields: dict[str, Any], timeout: httpx2.Timeout) -> AbstractContextManager[Any]:
        client: anthropic.Anthropic = self._client
        return client.messages.with_streaming_response.create(
            model=self.model,
            max_tokens=self.max_reply_tokens,
            messages=fields.pop("messages"),
            stream=self.stream,
            extra_body=fields,
            timeout=timeout,
        )

    def _draft(self, request: planward.ModelRequest) -> Draft:
        # With a budget, the API wants a call's thinking back. Otherwise it does without, and its later models refuse
        # thinking once anything before it has changed, as the list of missing outputs does with each request.
        thinking = self.options.get("thinking")
        return _Message(_aliases(request), isinstance(thinking, dict) and thinking.get("type") == "enabled")


def _aliases(request: planward.ModelRequest) -> dict[str, Aliases]:
    return {tool["name"]: Aliases(tool["parameters"]) for tool in request.tools}


def _tool(tool: dict[str, Any], aliases: Aliases) -> dict[str, Any]:
    return {"name": tool["name"], "description": tool["description"], "input_schema": aliases.schema()}


def _blocks(message: dict[str, Any], aliases: dict[str, Aliases]) -> list[dict[str, Any]]:
    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": message["call_id"], "content": message["content"]}]
    text = [{"type": "text", "text": message["content"]}] if message["content"] else []
    thinking = [block for call in message["calls"] for block in json.loads(call.get("thinking", "[]"))]
    return [*thinking, *text, *(_use(call, aliases.get(call["name"])) for call in message["calls"])]


def _use(call: dict[str, str], aliases: Aliases | None) -> dict[str, Any]:
    args = parse_reply(call["arguments"])
    shown = aliases.for_model(args) if aliases else args
    return {"type": "tool_use", "id": call["id"], "name": call["name"], "input": shown}


def _as_text(message: dict[str, Any]) -> list[dict[str, Any]]:
    """For a request that offers no tools, in which tool blocks may be refused."""
    lines = [message["content"], *(f"Called {call['name']} with {call['arguments']}" for call in message["calls"])]
    return [{"type": "text", "text": line} for line in lines if line]


class _Message:
    def __init__(self, aliases: dict[str, Aliases], keeps_thinking: bool) -> None:
        self._aliases, self._keeps_thinking, self._text = aliases, keeps_thinking, ""
        self._thinking: dict[int, dict[str, Any]] = {}
        self._uses: dict[int, dict[str, Any]] = {}
        self._written: dict[int, str] = {}
        self._reason: str | None = None
        self._usage: dict[str, int] = {}

    def add(self, piece: dict[str, Any], *, whole: bool) -> str:
        text = ""
        match "message" if whole else piece["type"]:
            case "message":
                text = "".join(self._start(index, block) for index, block in enumerate(piece["content"]))
                self._reason = piece["stop_reason"]
            case "message_start":
                self._count(piece["message"])
            case "content_block_start":
                text = self._start(piece["index"], piece["content_block"])
            case "content_block_delta" if piece["delta"]["type"] == "text_delta":
                text = piece["delta"]["text"]
            case "content_block_delta" if piece["delta"]["type"] == "input_json_delta":
                self._written[piece["index"]] = self._written.get(piece["index"], "") + piece["delta"]["partial_json"]
            case "content_block_delta" if piece["delta"]["type"] in ("thinking_delta", "signature_delta"):
                block, part = self._thinking[piece["index"]], piece["delta"]["type"].removesuffix("_delta")
                block[part] = (block.get(part) or "") + piece["delta"][part]
            case "message_delta":
                self._reason = piece["delta"].get("stop_reason") or self._reason
        self._count(piece)
        self._text += text
        return text

    def _start(self, index: int, block: dict[str, Any]) -> str:
        if block["type"] == "tool_use":
            self._uses[index] = block
        elif block["type"] in ("thinking", "redacted_thinking"):
            self._thinking[index] = block
        return block["text"] if block["type"] == "text" else ""

    def _count(self, holder: dict[str, Any]) -> None:
        usage = holder.get("usage") or {}  # running totals, so a later one replaces an earlier
        self._usage |= {name: usage[name] for name in _COUNTS if isinstance(usage.get(name), int)}

    def reply(self) -> planward.ModelReply:
        if self._reason is None:
            raise planward.Unavailable("The model's reply broke off before its end.")
        if self._reason == "schema_enforcement_failed":
            raise planward.Unavailable("The provider withdrew the model's reply, which did not fit its schema.")
        stop = _STOPS.get(self._reason, "done")
        calls = []
        for index, use in self._uses.items():
            # A call with no arguments streams no text, and so does one that was cut off before them.
            given = json.dumps(use["input"], ensure_ascii=False) if use["input"] or stop == "done" else ""
            name, arguments = str(use["name"]), self._written.get(index) or given
            if name in self._aliases:
                arguments = self._aliases[name].for_tool(arguments)
            calls.append({"id": str(use["id"]), "name": name, "arguments": arguments})
        if calls and self._thinking and self._keeps_thinking:
            calls[0]["thinking"] = json.dumps(list(self._thinking.values()), ensure_ascii=False)
        return planward.ModelReply(text=self._text, calls=calls, stop=stop, tokens=sum(self._usage.values()) or None)
