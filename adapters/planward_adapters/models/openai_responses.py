"""The wire format of the Responses API. The server stores nothing, so each request has the whole conversation."""

import json
from typing import Any, Literal

import planward
from planward_adapters.models.history import presentable
from planward_adapters.models.schemas import object_schema

OWN_FIELDS = ("background", "conversation", "input", "previous_response_id", "store")
_ENDS = ("response.completed", "response.incomplete")
_WORDS = {"output_text": "text", "refusal": "refusal"}


def body(request: planward.ModelRequest, limit: int | None) -> dict[str, Any]:
    return {
        "input": [item for message in presentable(request.messages) for item in _items(message)],
        "tools": [_tool(tool) for tool in request.tools] or None,
        "max_output_tokens": limit,
        "store": False,
        "include": ["reasoning.encrypted_content"],
    }


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    # Left to itself this API is strict, which has the model fill in every optional argument.
    return tool | {"type": "function", "parameters": object_schema(tool["parameters"]), "strict": False}


def _items(message: dict[str, Any]) -> list[dict[str, Any]]:
    """No item has an `id`, which the server would look for among those that it has stored."""
    if message["role"] == "tool":
        return [{"type": "function_call_output", "call_id": message["call_id"], "output": message["content"]}]
    said = {"type": "message", "role": message["role"], "content": message["content"]}
    items: list[dict[str, Any]] = []
    for position, call in enumerate(message["calls"]):
        items += json.loads(call.get("reasoning_items", "[]"))
        if position == 0 and message["content"]:
            items.append(said | ({"phase": call["phase"]} if "phase" in call else {}))
        items.append(
            {"type": "function_call", "call_id": call["id"], "name": call["name"], "arguments": call["arguments"]}
        )
    return items or [said]


class Response:
    def __init__(self) -> None:
        self._items: list[dict[str, Any]] = []
        self._end: dict[str, Any] = {}
        self._has_spoken = False

    def add(self, piece: dict[str, Any], *, whole: bool) -> str:
        if whole:
            return self._finish({"status": "completed"} | piece, piece["output"])
        if piece.get("type") in _ENDS:
            end = {"status": piece["type"].removeprefix("response.")} | piece["response"]
            return self._finish(end, end.get("output") or [])
        if piece.get("type") == "response.output_item.done":
            self._items.append(piece["item"])
        elif piece.get("type") in ("response.output_text.delta", "response.refusal.delta"):
            self._has_spoken = True
            return str(piece["delta"])
        return ""

    def _finish(self, end: dict[str, Any], output: list[dict[str, Any]]) -> str:
        self._end = end
        # Some servers leave the items out of the last event, and an item that is cut off may have no event of its own.
        self._items = max(self._items, output, key=len)
        return "" if self._has_spoken else self._text()

    def _parts(self) -> list[dict[str, Any]]:
        return [part for item in self._items if item["type"] == "message" for part in item["content"]]

    def _text(self) -> str:
        return "".join(part[_WORDS[part["type"]]] for part in self._parts() if part["type"] in _WORDS)

    def _calls(self) -> list[dict[str, str]]:
        """Each carries the reasoning that came just before it, and the `phase` of the reply's text."""
        calls: list[dict[str, str]] = []
        reasoning = []
        for item in self._items:
            if item["type"] == "reasoning" and (encrypted := item.get("encrypted_content")):
                summary = item.get("summary") or []
                reasoning.append({"type": "reasoning", "summary": summary, "encrypted_content": encrypted})
            elif item["type"] == "function_call":
                given = item.get("arguments", "")
                arguments = given if isinstance(given, str) else json.dumps(given)
                calls.append({"id": str(item.get("call_id")), "name": str(item["name"]), "arguments": arguments})
                if reasoning:
                    calls[-1]["reasoning_items"], reasoning = json.dumps(reasoning, ensure_ascii=False), []
        if calls and (phase := next((item["phase"] for item in self._items if item.get("phase")), None)):
            calls[0]["phase"] = str(phase)
        return calls

    def _stop(self) -> Literal["done", "cut_off", "blocked"]:
        reason = (self._end.get("incomplete_details") or {}).get("reason")
        if reason == "content_filter" or any(part["type"] == "refusal" for part in self._parts()):
            return "blocked"
        return "cut_off" if any(one.get("status") == "incomplete" for one in (self._end, *self._items)) else "done"

    def reply(self) -> planward.ModelReply:
        if self._end.get("status") not in ("completed", "incomplete"):
            raise planward.Unavailable("The model's reply broke off before its end.")
        usage = self._end.get("usage") or {}
        total = usage.get("total_tokens") or (usage.get("input_tokens") or 0) + (usage.get("output_tokens") or 0)
        tokens = total if isinstance(total, int) and total > 0 else None
        return planward.ModelReply(text=self._text(), calls=self._calls(), stop=self._stop(), tokens=tokens)
