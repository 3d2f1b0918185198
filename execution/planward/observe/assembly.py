"""The observers of one worker process."""

from planward.observe.metrics import Counting
from planward.observe.observer import Observers
from planward.settings import Configuration


def observers_for(configuration: Configuration, url: str) -> Observers:
    return Observers([Counting(configuration, url)])
