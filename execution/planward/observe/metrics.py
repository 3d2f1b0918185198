"""Metrics for Prometheus."""

from planward.observe.observer import Observer
from planward.settings import Configuration


class Counting(Observer):
    def __init__(self, configuration: Configuration, url: str) -> None:
        pass


def serve(url: str, address: str, port: int) -> None:
    raise NotImplementedError
