"""The log's writer, in real processes whose stderr is a pipe."""

import json
import subprocess
import sys
from contextlib import contextmanager

import pytest

from planward.observe.log_writer import MOST_WAITING

START = "import logging, multiprocessing, os, sys; from planward.observe import logs; logs.set_up(logging.INFO)\n"
FLOOD = "for n in range(10_000): logging.info('%d %s', n, 'x' * 1000)\n"


@contextmanager
def running(program):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", START + program], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("blocking", [True, False])
@pytest.mark.slow
def test_a_full_pipe_blocks_nobody_and_every_line_is_written_or_counted(blocking):
    with running(f"os.set_blocking(2, {blocking})\n{FLOOD}print('done', flush=True); input()") as process:
        assert process.stdout.readline() == "done\n"
        written, dropped = [], []
        while len(written) + sum(dropped) < 10_000:  # before it exits, when it would not wait for a stalled reader
            line = json.loads(process.stderr.readline())
            if line["action"] == "log_dropped":
                dropped.append(line["lines"])
            else:
                written.append(int(line["message"].split()[0]))
        print(file=process.stdin, flush=True)
        assert process.stderr.read() == ""
    assert written == list(range(len(written))) and dropped == [10_000 - len(written)]
    assert 0.8 < len(written) * 1000 / MOST_WAITING < 1.1


def test_a_process_exits_though_nobody_reads_its_log():
    with running(FLOOD) as process:
        assert process.wait(30) == 0


def test_the_last_lines_of_a_process_and_of_its_forked_child_are_written_once():
    program = """
def say(who):
    for n in range(500):
        logging.info("%s %d", who, n)
say("before")
child = multiprocessing.get_context("fork").Process(target=say, args=["child"])
child.start()
child.join()
say("after")
"""
    with running(program) as process:
        said = [json.loads(line)["message"] for line in process.communicate(timeout=30)[1].splitlines()]
    said = [message for message in said if "DeprecationWarning" not in message]  # of a fork beside threads
    assert sorted(said) == sorted(f"{who} {n}" for who in ("before", "child", "after") for n in range(500))
