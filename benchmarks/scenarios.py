"""Runs one scenario of a benchmark on the tests' harness, which importing this makes importable."""

import argparse
import json
import sys
import tempfile
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.bank import Bank
from support.deployment import Deployment


def main(description, scenarios, **numbers):
    """A scenario takes a deployment and the options, and returns its figures and whether it has failed."""
    named = {scenario.__name__.replace("_", "-"): scenario for scenario in scenarios}
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenario", choices=named)
    for name, default in numbers.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, closing(Bank()) as bank, closing(Deployment(folder, bank)) as site:
        figures, failed = named[options.scenario](site, options)
    print(json.dumps(figures))
    return int(failed)
