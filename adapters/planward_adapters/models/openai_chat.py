"""The wire format of chat completions, with the dialects of compatible servers."""

import json
import re
from typing import Any, Literal
from urllib.parse import urlsplit

import planward
from planward_adapters.models.history import presentable
from planward_adapters.models.schemas import object_schema

# Compatible servers have many words for an ordinary end, so any other reason is one.
_STOPS: dict[str, Literal["cut_off", "blocked"]] = {
    "length": "cut_off",
    "model_length": "cut_off",
    "content_filter": "blocked",
}
_MISTRAL = re.compile(r"(mis|minis|magis|codes|devs|mix|pix|vox)tral", re.IGNORECASE)
_STREAMED_DETAILS = {"reasoning.text": "text", "reasoning.summary": "summary"}


def body(request: planward.ModelRequest, model: str, base_url: str, limit: int | None, stream: bool) -> dict[str, Any]:
    host = urlsplit(base_url).hostname or ""
    messages = [_message(message) for message in presentable(request.messages)]
    # OpenAI's reasoning models refuse the old name, and other servers may ignore the new one.
    is_openai = host.endswith((".openai.com", ".openai.azure.com"))
    return {
        "messages": _alternating(messages) if _MISTRAL.search(f"{model} {host}") else messages,
        "tools": [_tool(tool) for tool in request.tools] or None,
        "max_completion_tokens" if is_openai else "max_tokens": limit,
        "stream_options": {"include_usage": True} if stream else None,
    }


def _alternating(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Mistral's models refuse a user's message that follows a tool's, or another of the user's."""
    sent: list[dict[str, Any]] = []
    for message in messages:
        before = sent[-1]["role"] if sent and message["role"] == "user" else None
        if before == "user":
            sent[-1]["content"] += f"\n\n{message['content']}"
        else:
            sent += [{"role": "assistant", "content": "Noted."}, message] if before == "tool" else [message]
    return sent


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    return {"type": "function", "function": tool | {"parameters": object_schema(tool["parameters"])}}


def _message(message: dict[str, Any]) -> dict[str, Any]:
    sent = {"role": message["role"], "content": message["content"]}
    if message["role"] == "tool":
        sent["tool_call_id"] = message["call_id"]
    if message["calls"]:
        sent["tool_calls"] = [_tool_call(call) for call in message["calls"]]
        if "reasoning_content" in message["calls"][0]:
            sent["reasoning_content"] = message["calls"][0]["reasoning_content"]
        if "reasoning_details" in message["calls"][0]:
            sent["reasoning_details"] = json.loads(message["calls"][0]["reasoning_details"])
    return sent


def _tool_call(call: dict[str, str]) -> dict[str, Any]:
    sent = {"id": call["id"], "type": "function", "function": {"name": call["name"], "arguments": call["arguments"]}}
    return sent | ({"extra_content": json.loads(call["extra_content"])} if "extra_content" in call else {})


class Completion:
    def __init__(self, options: dict[str, Any]) -> None:
        reasoning = options.get("reasoning")
        self._has_budget = isinstance(reasoning, dict) and bool(reasoning.get("max_tokens"))
        self._text = ""
        self._calls: list[dict[str, str]] = []
        self._open: dict[int | None, dict[str, str]] = {}
        self._reasoning: str | None = None
        self._details: list[dict[str, Any]] = []
        self._reason: str | None = None
        self._refused = False
        self._tokens: int | None = None

    def add(self, piece: dict[str, Any], *, whole: bool) -> str:
        if usage := piece.get("usage"):
            parts = (usage.get("prompt_tokens") or 0) + (usage.get("completion_tokens") or 0)
            total = usage.get("total_tokens") or parts
            self._tokens = total if isinstance(total, int) and total > 0 else None
        if not (whole or piece.get("choices")):
            return ""
        choice = piece["choices"][0]
        said = choice["message"] if whole else choice.get("delta") or {}
        self._reason = choice.get("finish_reason") or ("stop" if whole else self._reason)
        self._refused |= bool(said.get("refusal"))
        if isinstance(reasoning := said.get("reasoning_content"), str):
            self._reasoning = (self._reasoning or "") + reasoning
        for detail in said.get("reasoning_details") or ():
            self._add_detail(detail, whole)
        for position, part in enumerate(said.get("tool_calls") or ()):
            self._add_call(position if whole else part.get("index"), part)
        content = said.get("content") or ""
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part["type"] == "text")
        text: str = content + (said.get("refusal") or "")
        self._text += text
        return text

    def _add_detail(self, detail: dict[str, Any], whole: bool) -> None:
        """OpenRouter streams a block of reasoning in fragments, and its signature holds only for all of them."""
        last = self._details[-1] if self._details and not whole else {}
        field = _STREAMED_DETAILS.get(detail.get("type", ""))
        is_same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if field and is_same and not last.get("signature"):
            joined = (last.get(field) or "") + (detail.get(field) or "")
            last |= {key: value for key, value in detail.items() if value} | {field: joined}
        else:
            self._details.append(detail)

    def _add_call(self, index: int | None, part: dict[str, Any]) -> None:
        function = part.get("function") or {}
        call_id, name, arguments = str(part.get("id") or ""), function.get("name") or "", function.get("arguments")
        call = self._open.get(index)
        # Some servers give every call the same index, or none. There a new id with a name starts the next.
        if call is None or (name and call_id and call_id != call["id"]):
            call = self._open[index] = {"id": call_id or f"call{len(self._calls):05}", "name": "", "arguments": ""}
            self._calls.append(call)
        if name != call["name"]:  # some repeat it in each chunk
            call["name"] += name
        if part.get("extra_content"):  # Gemini refuses a call that comes back without the signature in this
            call["extra_content"] = json.dumps(part["extra_content"])
        if arguments is not None:
            call["arguments"] += arguments if isinstance(arguments, str) else json.dumps(arguments)

    def reply(self) -> planward.ModelReply:
        if self._reason in (None, "error", "abort"):
            raise planward.Unavailable("The model's reply broke off before its end.")
        if self._calls and self._reasoning is not None:  # and DeepSeek, calls without their reasoning
            self._calls[0]["reasoning_content"] = self._reasoning
        # As in the Anthropic driver: Claude's later models refuse thinking once anything before it has changed.
        details = [one for one in self._details if self._has_budget or one.get("format") != "anthropic-claude-v1"]
        if self._calls and details:
            self._calls[0]["reasoning_details"] = json.dumps(details, ensure_ascii=False)
            for call in self._calls:  # a detail may name the call that it signs
                call["signed_id"] = call["id"]
        stop = "blocked" if self._refused else _STOPS.get(self._reason)
        return planward.ModelReply(text=self._text, calls=self._calls, stop=stop or "done", tokens=self._tokens)
