"""`planward dev`, which starts several processes each time."""

import os
import re
import signal
import socket
import subprocess

import httpx2
import pytest

from planward.store.redis import workers
from support.deployment import send
from support.processes import free_port, required_program, until
from support.web import Server, without


def is_closed(port):
    with socket.socket() as probe:
        return bool(probe.connect_ex(("127.0.0.1", port)))


def children_of(process):
    """Each by the command of Planward's that it runs."""
    listed = subprocess.run(
        [required_program("ps"), "-eww", "-o", "pid=,ppid=,args="], capture_output=True, text=True
    ).stdout
    return {name: int(pid) for pid, name in re.findall(rf"(\d+) +{process.pid} .* planward\.cli (\w+)", listed)}


def test_dev_runs_everything_on_the_embedded_server_and_ctrl_c_stops_it_all(site):
    flower_port = free_port()
    dev = Server(site, "--flower-port", str(flower_port), command="dev")
    [token] = re.findall(r"/sign-in\?token=(\S+)", dev.process.output())
    [(flower, password)] = re.findall(r"Flower +(\S+) .* password (\S+)", dev.process.output())
    with dev.as_() as http:
        until(lambda: not is_closed(flower_port), timeout=60)
        assert http.get(f"{flower}/api/tasks").status_code == 401
        assert http.get(f"{flower}/api/tasks", auth=("planward", password)).status_code == 200
        http.headers["Authorization"] = f"Bearer {token}"
        location = http.post("/v1/plans", json={"steps": [send("s")]}).headers["Location"]
        until(lambda: http.get(location).json()["status"] == "success", timeout=60)

    children = children_of(dev.process)
    dev.process.send_signal(signal.SIGINT)
    assert dev.process.wait(60) == 130
    assert children.keys() == {"worker", "flower"}
    for pid in children.values():
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)
    assert not (site.folder / ".planward/redis.sock").exists()
    assert "Traceback" not in dev.process.output()


def test_dev_says_what_has_died_and_stops_without_its_worker(site):
    dev = Server(site, "--flower-port", "0", command="dev")
    children = children_of(dev.process)
    os.kill(children["flower"], signal.SIGKILL)
    until(lambda: "Flower ended with status -9" in dev.process.output())
    assert httpx2.get(f"{dev.url}/readyz", trust_env=False).status_code == 200
    os.kill(children["worker"], signal.SIGKILL)
    assert dev.process.wait(60) == 1
    assert "The worker ended with status -9" in dev.process.output()


def test_nothing_outlives_a_dev_that_is_killed(site):
    flower_port = free_port()
    dev = Server(site, "--flower-port", str(flower_port), command="dev")
    until(lambda: "is ready" in dev.process.output() and not is_closed(flower_port), timeout=60)
    dev.process.kill()
    until(lambda: not (site.folder / ".planward/redis.sock").exists(), timeout=60)  # it runs while anything uses it
    until(lambda: is_closed(flower_port))


def test_dev_goes_on_without_flower_and_stops_its_worker_on_sigterm(site):
    site.start(workers=0)
    dev = without("flower", site, "dev", "--port", "0")
    site.await_workers()
    dev.terminate()
    assert dev.wait(60) == 0
    assert "Flower is not installed" in dev.output()
    assert not workers.living(site.connection)
    assert not (site.folder / ".planward").exists()
