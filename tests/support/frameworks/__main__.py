import asyncio
import inspect
import json
import sys
from importlib import import_module

from support.frameworks import Script
from support.pages import blocks_of

name, block, action, turns = sys.argv[1:]
script = Script(*json.loads(turns))
names = {"model": import_module(f"support.frameworks.{name}").model(script)}
exec(blocks_of("guides/frameworks.md", "python")[int(block)], names)
answer = None if action == "none" else names["start"]("Refund it") if action == "start" else names["resume"]()
print(json.dumps({"answer": asyncio.run(answer) if inspect.iscoroutine(answer) else answer, "told": script.told}))
