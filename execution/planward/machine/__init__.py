"""The decisions. Each takes a transaction on a plan's state and an input, and adds events to it.

Nothing here reads a clock, draws a random number or talks to a server. Read in this order:

- `job.py` and `state.py`: what is known about a plan. `events.py` and `apply.py`: how a journal builds that.
- `effects/transitions.py`: whether a write may be sent, or sent again.
- `effects/attempt.py` and `effects/outcomes.py`: the two decisions around each call.
- `steps/start.py`: the kinds of step, and how to add one.
"""
