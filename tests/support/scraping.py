"""Reading an exposition."""

import urllib.request

from prometheus_client.parser import text_string_to_metric_families


def fetch(port, path="/metrics"):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}") as reply:
        return reply.read()


class Scrape:
    def __init__(self, text):
        self.text = text.decode()
        self.samples = [sample for family in text_string_to_metric_families(self.text) for sample in family.samples]

    def __call__(self, name, **labels):
        """The value of the one series with these labels, or None if there is none."""
        found = [s.value for s in self.samples if s.name == f"planward_{name}" and labels.items() <= s.labels.items()]
        assert len(found) <= 1, found
        return found[0] if found else None
