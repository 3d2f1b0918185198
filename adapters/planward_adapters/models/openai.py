"""OpenAI's chat completions, from OpenAI or from any compatible server."""

import json
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlsplit

import httpx2

import planward
from planward_adapters.models.history import object_schema, presentable
from planward_adapters.models.sdk import Draft, SdkDriver, TokenLimit

if TYPE_CHECKING:
    import openai

# Compatible servers have many words for an ordinary end, so any other reason is one.
_STOPS: dict[str, Literal["cut_off", "blocked"]] = {
    "length": "cut_off",
    "model_length": "cut_off",
    "content_filter": "blocked",
}


class OpenAI(SdkDriver):
    package = "openai"

    base_url: str = "https://api.openai.com/v1"
    max_reply_tokens: TokenLimit | None = None

    def _connect(self, **settings: Any) -> "openai.OpenAI":
        import openai

        client = openai.OpenAI(**settings)
        client.organization = client.project = client.admin_api_key = None  # these came from the environment
        return client

    def _body(self, request: planward.ModelRequest) -> dict[str, Any]:
        # OpenAI's reasoning models refuse the old name, and other servers may ignore the new one.
        is_openai = (urlsplit(self.base_url).hostname or "").endswith((".openai.com", ".openai.azure.com"))
        return {
            "messages": [_message(message) for message in presentable(request.messages)],
            "tools": [_tool(tool) for tool in request.tools] or None,
            "max_completion_tokens" if is_openai else "max_tokens": self.max_reply_tokens,
            "stream_options": {"include_usage": True} if self.stream else None,
        }

    def _send(self, fields: dict[str, Any], timeout: httpx2.Timeout) -> AbstractContextManager[Any]:
        client: openai.OpenAI = self._client
        return client.chat.completions.with_streaming_response.create(
            model=self.model, messages=fields.pop("messages"), stream=self.stream, extra_body=fields, timeout=timeout
        )

    def _draft(self) -> Draft:
        return _Completion()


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
    return sent


def _tool_call(call: dict[str, str]) -> dict[str, Any]:
    sent = {"id": call["id"], "type": "function", "function": {"name": call["name"], "arguments": call["arguments"]}}
    return sent | ({"extra_content": json.loads(call["extra_content"])} if "extra_content" in call else {})


class _Completion:
    def __init__(self) -> None:
        self._text = ""
        self._calls: list[dict[str, str]] = []
        self._open: dict[int | None, dict[str, str]] = {}
        self._reasoning: str | None = None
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
        for position, part in enumerate(said.get("tool_calls") or ()):
            self._add_call(position if whole else part.get("index"), part)
        content = said.get("content") or ""
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part["type"] == "text")
        text: str = content + (said.get("refusal") or "")
        self._text += text
        return text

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
        stop = "blocked" if self._refused else _STOPS.get(self._reason)
        return planward.ModelReply(text=self._text, calls=self._calls, stop=stop or "done", tokens=self._tokens)
