"""Bugs for a worker's machine. Each strikes the plans whose id is its name, until the file `mended` exists."""

from pathlib import Path

from planward.machine.effects import attempt, outcomes
from planward.machine.plan import commands, scheduler
from planward.store import journal


def _plant(bug, module, name):
    sound = getattr(module, name)

    def buggy(tx, *args, **options):
        if tx.state.plan_id == bug and not Path("mended").exists():
            raise KeyError("private-data")
        return sound(tx, *args, **options)

    setattr(module, name, buggy)


_plant("begin", attempt, "begin")
_plant("record-read", outcomes, "report")
_plant("record-write", outcomes, "_on_time")
_plant("accept", scheduler, "look_at_plan")
_plant("conclude", journal, "conclude")
_plant("stop", commands, "obey")
