"""Planward, a plain Celery chain, DBOS and the floor side by side. It prints two Markdown tables.

    .venv/bin/python benchmarks/speed.py --rounds 5

Every contender runs at several settings, in turns, and each figure is the best setting's median.
"""

import argparse
import statistics
import sys
import time
from collections import defaultdict
from contextlib import ExitStack

from contenders import Dbos, Floor, PlainChain, Planward, hardware

DEFAULT, INLINE, PLAIN, DBOS, FLOOR = "Planward", "Planward, inline", "Plain Celery chain", "DBOS", "Floor"
UNPLACED = "Planward, with no `--processes`"
EVERYSEC, ALWAYS, LATENCY, SLOW = "steps/s, fsync each second", "steps/s, fsync always", "10 steps, ms", "I/O-bound, s"

# The settings for no-op steps, and those with 100 calls at once between two workers.
ENTRIES = {
    DEFAULT: (Planward, [("celery", "threads", 4, 2), ("celery", "threads", 16, 2)], [("celery", "threads", 50, 2)]),
    UNPLACED: (Planward, [("celery", "threads", 16, None)], [("celery", "threads", 50, None)]),
    INLINE: (
        Planward,
        [("inline", "threads", 1, 2), ("inline", "threads", 4, 2), ("inline", "threads", 16, 2)],
        [("inline", "threads", 50, 2)],
    ),
    PLAIN: (
        PlainChain,
        [("solo", 1, 4), ("threads", 4, 4), ("threads", 16, 1)],
        [("threads", 50, 1), ("threads", 50, 4)],
    ),
    DBOS: (Dbos, [(4,), (16,)], [(50,)]),
    FLOOR: (Floor, [(1,), (8,)], [(50,)]),
}


def seconds(contender, *load):
    began = time.perf_counter()
    contender.run(*load)
    return time.perf_counter() - began


def no_op_turn(contender):
    for measure in (ALWAYS, EVERYSEC):
        contender.set_fsync(measure == ALWAYS)
        yield measure, 2000 / seconds(contender, 200, 10)
    yield LATENCY, 1000 * statistics.median(seconds(contender, 1, 10) for _ in range(30))


def slow_turn(contender):
    contender.set_fsync(False)
    yield SLOW, seconds(contender, 200, 5, 0.05)


def race(entries, turn, warming, rounds, figures):
    with ExitStack() as running:
        contenders = []
        for name, kind, settings in entries:
            contenders.append((name, contender := running.enter_context(kind(*settings))))
            with contender.awake():
                contender.run(100, 5, warming)
        for _ in range(rounds):
            for name, contender in contenders:
                with contender.awake():
                    for measure, figure in turn(contender):
                        figures[name, measure][contender.settings].append(figure)


def targets(best):
    """Each with its ratio, and whether that may be no less, or no more, than its bound."""
    yield f"Default over the plain chain, {EVERYSEC}", best[DEFAULT, EVERYSEC] / best[PLAIN, EVERYSEC], "≥", 1
    yield f"Inline over the plain chain, {EVERYSEC}", best[INLINE, EVERYSEC] / best[PLAIN, EVERYSEC], "≥", 2.5
    yield f"Inline over DBOS, {ALWAYS}", best[INLINE, ALWAYS] / best[DBOS, ALWAYS], "≥", 2.5
    yield "Default over the plain chain, latency", best[DEFAULT, LATENCY] / best[PLAIN, LATENCY], "≤", 1.3


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=ENTRIES, default=list(ENTRIES))
    options = parser.parse_args()
    figures, chosen = defaultdict(lambda: defaultdict(list)), [(name, *ENTRIES[name]) for name in options.only]
    race([(name, kind, s) for name, kind, quick, _ in chosen for s in quick], no_op_turn, 0, options.rounds, figures)
    race([(name, kind, s) for name, kind, _, slow in chosen for s in slow], slow_turn, 0.05, options.rounds, figures)
    best = {}
    for (name, measure), by_settings in figures.items():
        best[name, measure] = (max if "steps/s" in measure else min)(map(statistics.median, by_settings.values()))
        for settings, runs in by_settings.items():
            print(name, settings, measure, [round(run, 2) for run in runs], file=sys.stderr)

    formats = {EVERYSEC: ",.0f", ALWAYS: ",.0f", LATENCY: ".1f", SLOW: ".2f"}
    print(f"On {hardware()}:\n\n| | {' | '.join(formats)} |\n|---|---|---|---|---|")
    for name in options.only:
        print(f"| {name} | {' | '.join(format(best[name, measure], form) for measure, form in formats.items())} |")
    if len(chosen) == len(ENTRIES):
        print("\n| Ratio | Measured | Target | |\n|---|---|---|---|")
        for label, ratio, side, bound in targets(best):
            met = ratio >= bound if side == "≥" else ratio <= bound
            print(f"| {label} | {ratio:.2f} | {side} {bound} | {'met' if met else '**missed**'} |")


if __name__ == "__main__":
    main()
