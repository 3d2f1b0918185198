import asyncio

from agents import Agent, RunConfig, Runner
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from planward_adapters.frameworks.openai_agents import approve_ended, tools


def model(script):
    def answer(request):
        results = [(item["output"], None) for item in request.input if item.get("type") == "function_call_output"]
        calls = script.next_calls(results, {tool.name: tool.params_json_schema for tool in request.tools})
        return [function_call(name, args, call_id=id) for name, args, id in calls] or [assistant_message("Bye")]

    return ScriptedModel([ModelStep.respond(answer)] * (len(script.turns) + 1))


class Run:
    def __init__(self, script, client, chat, is_async=False, **options):
        options.setdefault("scope", lambda run: run.context["chat"])
        self.agent = Agent("Support", model=model(script), tools=tools(client, **options))
        self._chat, self._is_async = chat, is_async

    def start(self):
        return self._settle(self.run("Refund it", context={"chat": self._chat}))

    def resume(self):
        asyncio.run(approve_ended(self.state))
        return self._settle(self.run(self.state))

    def run(self, given, **options):
        options["run_config"] = RunConfig(tracing_disabled=True)
        if self._is_async:
            return asyncio.run(Runner.run(self.agent, given, **options))
        return Runner.run_sync(self.agent, given, **options)

    def _settle(self, result):
        self.state = result.to_state()
        return asyncio.run(approve_ended(self.state))
