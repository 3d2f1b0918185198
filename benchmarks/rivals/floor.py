"""The least that recording a step can cost, one script call with no queue between steps: `python floor.py THREADS`."""

import os
import sys
import threading

import redis
from work import work

store = redis.Redis.from_url(os.environ["BENCH_URL"], socket_timeout=None, max_connections=1000)
record = store.register_script("return redis.call('RPUSH', KEYS[1], ARGV[1])")


def serve():
    while True:
        name, steps, seconds = store.brpop("plans")[1].split()
        for n in range(int(steps)):
            work(float(seconds))
            record([name], [n])
        store.lpush("ended", name)


for _ in range(int(sys.argv[1])):
    threading.Thread(target=serve).start()
print("ready", flush=True)
