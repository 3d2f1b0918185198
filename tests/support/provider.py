"""The simulation's outside world, which knows the truth."""

from collections import Counter, defaultdict

import planward
from support.rig import KEY_TTL, POLICIES

_LUCK = {"fine": 10, "lost reply": 3, "lost request": 3, "busy": 2, "refused": 1, "locked": 1, "garbled": 1, "asks": 1}
_REFUSALS = {"busy": planward.Unavailable, "refused": planward.Rejected, "locked": planward.Unauthorized}
_REFUSALS["asks"] = planward.NeedsApproval


class Provider:
    def __init__(self, dice, clock):
        self._dice, self._clock = dice, clock
        self.calm, self.luck = False, dict(_LUCK)
        self.books = defaultdict(Counter)  # by tenant
        self.made = self.books[None]
        self._keys = {}

    def turn_to(self, tenant):
        self.made = self.books[tenant]

    def stands(self, ref):
        return self.made[ref] > 0

    def serve(self, tool, args, ctx):
        self.turn_to(ctx.tenant)
        luck = "fine" if self.calm else self._dice.choices(list(self.luck), list(self.luck.values()))[0]
        if luck in _REFUSALS:
            raise _REFUSALS[luck](luck)
        reply = None if luck == "lost request" else self._act(tool, args["ref"], ctx.idempotency_key)
        if luck.startswith("lost"):
            raise ConnectionError(luck)
        return "<html>" if luck == "garbled" else reply

    def _act(self, tool, ref, key):
        effect = POLICIES[tool].get("effect", "write")
        if tool == "t.find" and not self.stands(ref):
            raise planward.NotFound(ref)
        if tool.startswith("t.undo"):
            if not self.stands(ref):
                raise planward.NotFound(ref)
            self.made[ref] -= 1
        elif effect == "idempotent":
            self.made[ref] = 1
        elif effect == "write" or (effect == "keyed" and self._clock() >= self._keys.get(key, 0)):
            self._keys[key] = self._clock() + KEY_TTL
            self.made[ref] += 1
        return {"ref": ref}
