"""The decisions. Each takes a draft of a plan's state and an input, and adds events to the draft.

Nothing here reads a clock, draws a random number or talks to a server.
"""
