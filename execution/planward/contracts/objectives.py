"""A tool's service level objectives."""

from planward.contracts.durations import PositiveDuration
from planward.contracts.options import Options


class Objectives(Options):
    latency: PositiveDuration | None = None
