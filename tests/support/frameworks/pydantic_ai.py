import asyncio

from pydantic_ai import Agent, DeferredToolRequests, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from planward_adapters.frameworks.pydantic_ai import tools


def model(script):
    def answer(messages, info):
        parts = [part for message in messages for part in message.parts if part.part_kind == "tool-return"]
        parts = [part for part in parts if isinstance(part.content, str)]  # not the framework's own complaints
        schemas = {tool.name: tool.parameters_json_schema for tool in info.function_tools}
        calls = script.next_calls([(part.content, part.outcome == "failed") for part in parts], schemas)
        return ModelResponse([ToolCallPart(*call) for call in calls] or [TextPart("Bye")])

    return FunctionModel(answer)


class Run:
    def __init__(self, script, client, chat, is_async=False, **options):
        self.agent = Agent(model(script), tools=tools(client, **options), output_type=[str, DeferredToolRequests])
        self._chat, self._is_async = chat, is_async

    def start(self):
        return self._run(user_prompt="Refund it", conversation_id=self._chat)

    def resume(self, has_metadata=True):
        requests = self.result.output
        results = requests.build_results(approve_all=True, metadata=requests.metadata if has_metadata else None)
        return self._run(message_history=self.result.all_messages(), deferred_tool_results=results)

    def _run(self, **given):
        self.result = asyncio.run(self.agent.run(**given)) if self._is_async else self.agent.run_sync(**given)
        return [] if self.result.output == "Bye" else list(self.result.output.metadata.values())
