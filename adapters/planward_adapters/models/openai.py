"""OpenAI's chat completions and Responses API, from OpenAI or from any compatible server."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Literal, Self

import httpx2
from pydantic import model_validator

import planward
from planward_adapters.models import openai_chat, openai_responses
from planward_adapters.models.sdk import Draft, SdkDriver, TokenLimit, refuse_options

if TYPE_CHECKING:
    import openai


class OpenAI(SdkDriver):
    package = "openai"

    api: Literal["chat", "responses"] = "chat"
    base_url: str = "https://api.openai.com/v1"
    max_reply_tokens: TokenLimit | None = None

    @model_validator(mode="after")
    def _is_stateless(self) -> Self:
        if self.api == "responses":
            refuse_options(self.options, openai_responses.OWN_FIELDS)
        return self

    def _connect(self, **settings: Any) -> "openai.OpenAI":
        import openai

        client = openai.OpenAI(**settings)
        client.organization = client.project = client.admin_api_key = None  # these came from the environment
        return client

    def _body(self, request: planward.ModelRequest) -> dict[str, Any]:
        if self.api == "responses":
            return openai_responses.body(request, self.max_reply_tokens)
        return openai_chat.body(request, self.model, self.base_url, self.max_reply_tokens, self.stream)

    def _send(self, fields: dict[str, Any], timeout: httpx2.Timeout) -> AbstractContextManager[Any]:
        client: openai.OpenAI = self._client
        if self.api == "responses":
            return client.responses.with_streaming_response.create(
                model=self.model, stream=self.stream, extra_body=fields, timeout=timeout
            )
        return client.chat.completions.with_streaming_response.create(
            model=self.model, messages=fields.pop("messages"), stream=self.stream, extra_body=fields, timeout=timeout
        )

    def _draft(self, request: planward.ModelRequest) -> Draft:
        return openai_responses.Response() if self.api == "responses" else openai_chat.Completion(self.options)
