import asyncio
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.checkpoint.memory import InMemorySaver

from planward_adapters.frameworks.langchain import tools


class _Model(BaseChatModel):
    script: Any
    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self.bind(schemas={one["name"]: one["parameters"] for one in map(convert_to_openai_function, tools)})

    def _generate(self, messages, stop=None, run_manager=None, schemas=None):
        results = [(message.content, message.status == "error") for message in messages if message.type == "tool"]
        calls = [{"name": name, "args": args, "id": id} for name, args, id in self.script.next_calls(results, schemas)]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("" if calls else "Bye", tool_calls=calls))])


def model(script):
    return _Model(script=script)


class Run:
    def __init__(self, script, client, chat, is_async=False, **options):
        self.agent = create_agent(model(script), tools(client, **options), checkpointer=InMemorySaver())
        self.config, self._is_async = {"configurable": {"thread_id": chat}}, is_async

    def start(self):
        """Gives what the application is told of each pause."""
        return self.invoke({"messages": "Refund it"})

    def resume(self):
        return self.invoke(None)

    def invoke(self, given):
        agent, config = self.agent, self.config
        result = asyncio.run(agent.ainvoke(given, config)) if self._is_async else agent.invoke(given, config)
        return [pause.value for pause in result.get("__interrupt__", [])]
