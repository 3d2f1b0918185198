"""Tools of an application that has context variables, Celery tasks, Django and child processes."""

import asyncio
import decimal
import importlib
import json
import multiprocessing
import os
import signal
import sqlite3
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import celery
import django
from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import connection
from pydantic import BaseModel, field_validator

import planward

settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.sqlite3"}})
django.setup()

if "SHOP_APP_AT_IMPORT" in os.environ:
    importlib.import_module("shop_app")

customer = ContextVar("customer", default=None)
connections = []


class Data(BaseModel):
    data: Any = None


def leave_traces(who):
    """Note what an earlier run has left, and leave something."""
    with Path("traces").open("a") as traces:
        traces.write(json.dumps([who, customer.get(), decimal.getcontext().rounding]) + "\n")
    customer.set(who)
    decimal.getcontext().rounding = decimal.ROUND_DOWN


class Checked(Data):
    @field_validator("data")
    @classmethod
    def check(cls, data):
        if customer.get() not in (None, data):
            raise ValueError(f"It has met the customer {customer.get()}")
        customer.set(data)
        return data


@planward.tool("shop.checked", effect="read")
def checked(args: Checked) -> Data:
    return Data()


@planward.tool("shop.quote", effect="read")
def quote(args: Data) -> Data:
    leave_traces("sync")
    return Data()


@planward.tool("shop.quote_async", effect="read")
async def quote_async(args: Data) -> Data:
    leave_traces("async")
    return Data()


@planward.before_call
def hook(call):
    if call.tool.startswith("shop.quote"):
        leave_traces("hook")


@planward.listener
def listener(event):
    leave_traces("listener")


@planward.listener
async def async_listener(event):
    leave_traces("async listener")


@celery.shared_task(name="shop.reindex")
def reindex(origin):
    pass


@planward.tool("shop.delay", effect="read", retry=0)
def delay(args: Data) -> Data:
    if args.data == "late":
        importlib.import_module("shop_app")
    thread = threading.Thread(target=reindex.delay, args=["thread"])
    reindex.delay("sync")
    thread.start()
    thread.join()
    return Data()


@planward.tool("shop.delay_async", effect="read", retry=0)
async def delay_async(args: Data) -> Data:
    reindex.delay("async")
    await asyncio.to_thread(reindex.delay, "to_thread")
    return Data()


@planward.tool("shop.own_app", effect="read")
def own_app(args: Data) -> Data:
    with celery.Celery("passing", broker="memory://"):
        return Data()


@planward.tool("shop.query", effect="read")
def query(args: Data) -> Data:
    connection.ensure_connection()
    connections.append(connection.connection)
    return Data()


@planward.tool("shop.query_async", effect="read")
async def query_async(args: Data) -> Data:
    return await sync_to_async(query)(args)


@planward.tool("shop.open_connections", effect="read")
def open_connections(args: Data) -> Data:
    def is_open(raw):
        try:
            return bool(raw.execute("SELECT 1"))
        except sqlite3.ProgrammingError:
            return False

    return Data(data=[is_open(raw) for raw in connections])


@planward.tool("shop.children", effect="read", retry=0, timeout=60)
def children(args: Data) -> Data:
    context, endings = multiprocessing.get_context(args.data), []
    for number in (signal.SIGTERM, signal.SIGHUP):
        child = context.Process(target=time.sleep, args=[60])
        child.start()
        os.kill(child.pid, number)
        child.join(10)
        endings.append(child.exitcode)
    with context.Pool(1) as pool, ProcessPoolExecutor(1, context) as executor:
        return Data(data=[*endings, pool.apply(abs, [-1]), executor.submit(abs, -2).result()])


@planward.tool("shop.leave_child", effect="read")
def leave_child(args: Data) -> Data:
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[60])
    child.start()
    return Data(data=[os.getpid(), child.pid])
