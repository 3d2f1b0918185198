"""The private and undocumented parts of libraries that Planward relies on. A failure means that one has changed."""

import ast
import inspect
import json
import re
import struct
import textwrap
import tomllib
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace
from unittest.mock import Mock
from uuid import UUID

import celery
import kombu
import pytest
from celery.apps import worker as worker_program
from celery.worker import control
from celery.worker.request import Request
from kombu.transport import redis as kombu_redis
from kombu.utils import json as kombu_json
from pydantic import BaseModel, Secret, SecretBytes, SecretStr, ValidationError

from planward import envelopes
from planward.messaging import amqp
from planward.messaging.celery_protocol import Message
from planward.store.redis import intake, keys, pools
from planward.store.redis.url import Address
from planward.tools.schemas import pydantic_json
from planward.worker.celery import compat, pool, transport, users_app

CHANNEL = "kombu.transport.redis:Channel"
NOWHERE = "redis://127.0.0.1:1"  # nothing here connects

# What Planward calls, overrides or replaces, and its parameters.
SIGNATURES = {
    "amqp.method_framing:frame_handler": "connection callback unpack_from content_methods",
    "celery:Celery._get_backend": "self",
    "celery._state:_get_active_apps": "",
    "celery._state:_set_current_app": "app",
    "celery._state:set_default_app": "app",
    "celery.apps.worker:safe_say": "msg f",
    "celery.bootsteps:StartStopStep.close": "self parent",
    "celery.concurrency:get_implementation": "cls",
    "celery.concurrency.base:BasePool.terminate_job": "self pid signal",
    "celery.events.dispatcher:EventDispatcher.flush": "self errors groups",
    "celery.loaders.app:AppLoader.read_configuration": "self env",
    "celery.worker.request:Request.on_accepted": "self pid time_accepted",
    "celery.worker.request:Request.on_success": "self failed__retval__runtime kwargs",
    "celery.worker.request:Request.send_event": "self type fields",
    "celery.worker.state:maybe_shutdown": "",
    "celery.worker.state:task_reserved": "request add_request add_reserved_request discard_scheduled_request",
    "flower.utils.broker:RedisBase.queues": "self names",
    "flower.views:BaseHandler.get_broker": "self",
    f"{CHANNEL}._create_client": "self asynchronous",
    f"{CHANNEL}._get_pool": "self asynchronous",
    f"{CHANNEL}._on_connection_disconnect": "self connection",
    f"{CHANNEL}._receive_one": "self c",
    f"{CHANNEL}._restore": "self message leftmost",
    f"{CHANNEL}.conn_or_acquire": "self client",
    "kombu.transport.redis:Transport.as_uri": "self uri include_password mask",
    "redis:Connection.can_read": "self timeout",
    "redis:Connection.send_packed_command": "self command check_health",
    "redis:Connection.read_response": "self disable_decoding timeout disconnect_on_error push_request",
    "redis.sentinel:Sentinel.discover_master": "self service_name",
}

# Attributes that Planward reads, sets or overrides, under the library's own code that must still use them.
USES = {
    "amqp.channel:Channel": "auto_decode events",
    "amqp.connection:Connection": "frame_handler_cls sock socket_settings",
    "billiard.process:_set_current_process": "_current_process",
    "celery:Celery": "_get_backend",
    "celery._state:_get_current_app": "_tls current_app default_app",
    "celery.app.amqp:Queues": "consume_from",
    "celery.app.trace:build_tracer": "chain",
    "celery.app.trace:fast_trace_task": "__trace__",
    "celery.apps.worker:Worker": "quiet",
    "celery.apps.worker:_shutdown_handler": "safe_say",
    "celery.concurrency.base:BasePool": "limit on_close on_stop on_terminate",
    "celery.concurrency.thread:TaskPool": "executor",
    "celery.events.dispatcher:EventDispatcher.send": "buffer_limit on_send_buffered",
    "celery.loaders.base:BaseLoader": "read_configuration",
    "celery.worker.consumer:Consumer": "connection_errors hub timer",
    "celery.worker.consumer:Consumer.ensure_connected": "ensure_connection",
    "celery.worker.consumer.events:Events.start": "event_dispatcher",
    "celery.worker.consumer.tasks:Tasks.start": "can_consume task_consumer update_strategies",
    "celery.worker.request:Request.cancel": "terminate_job",
    "celery.worker.state:maybe_shutdown": "should_stop",
    "celery.worker.worker:WorkController.setup_instance": "pool_cls worker_init",
    "flower.views.broker:BrokerView": "get_broker queues",
    "kombu:Connection.as_uri": "as_uri can_parse_url",
    "kombu.transport:resolve_transport": "TRANSPORT_ALIASES",
    CHANNEL: "_get_pool _receive_one _registered brpop_timeout global_keyprefix health_check_interval keyprefix_fanout",
    f"{CHANNEL}._brpop_read": "client parse_response",
    f"{CHANNEL}.close": "_in_poll",
    "kombu.transport.redis:MultiChannelPoller.on_poll_start": "can_consume",
    "kombu.transport.virtual:Channel": "from_transport_options",
    "kombu.transport.virtual:Message": "_raw",
    "kombu.transport.virtual:QoS": "_restore",
    "multiprocessing.process:current_process": "_current_process",
    "redis.sentinel:SentinelConnectionPoolProxy": "discover_master",
}


def names_used_by(thing):
    """The attributes and globals in the code of a function or a class. Comments and `def` lines do not count."""
    return {
        node.attr if isinstance(node, ast.Attribute) else node.id
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(thing))))
        if isinstance(node, ast.Attribute | ast.Name)
    }


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_function_keeps_its_parameters(name):
    assert list(inspect.signature(resolve_name(name)).parameters) == SIGNATURES[name].split()


@pytest.mark.parametrize("name", USES)
def test_a_library_still_uses_an_attribute(name):
    assert set(USES[name].split()) - names_used_by(resolve_name(name)) == set()


@pytest.mark.parametrize(
    ("subclass", "own"),
    [
        (compat.BrokerApp, set()),
        (compat._Loader, set()),
        (users_app._NoApp, set()),
        (transport.Channel, {"_divert", "_screen", "_stop_polling"}),
        (transport.Transport, set()),
        (pool.TaskPool, {"_feed", "serve"}),
    ],
)
def test_each_override_still_overrides_something(subclass, own):
    assert {name for name in vars(subclass) if name[:2] != "__" and not hasattr(subclass.__base__, name)} == own


def test_each_of_these_libraries_has_an_upper_bound():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    requirements = [*project["dependencies"], *project["optional-dependencies"]["flower"]]
    bounded = {re.match(r"\w+", requirement)[0] for requirement in requirements if "<" in requirement}
    assert {re.match(r"\w+", name)[0] for name in SIGNATURES | USES} - bounded == {"multiprocessing"}
    assert "pydantic" in bounded


def test_the_remote_commands_that_revoke_are_replaced(monkeypatch):
    assert {"revoke", "terminate"} <= control.Panel.data.keys()
    for table in ("data", "meta"):
        monkeypatch.setattr(control.Panel, table, dict(getattr(control.Panel, table)))
    compat.replace_revoke(" ".join)
    assert control.Panel.data["revoke"](None, task_id="a", terminate=True) == {"ok": "a"}
    assert control.Panel.data["terminate"](None, task_id=["a", "b"], signal="KILL") == {"ok": "a b"}


def test_the_signal_handlers_of_celery_and_its_pool_are_recognized(monkeypatch):
    monkeypatch.setattr(worker_program.platforms, "signals", installed := {})
    worker_program.install_worker_term_handler(None)
    assert compat.is_celery_signal_handler(installed["SIGTERM"])
    assert compat.is_celery_signal_handler(resolve_name("billiard.common:_shutdown_cleanup"))


def test_a_pool_that_can_kill_a_task_keeps_its_own_way():
    prefork = resolve_name("celery.concurrency.prefork:TaskPool")(1)
    assert "terminate_job" in names_used_by(prefork.on_start)
    prefork.terminate_job = own = Mock()
    compat.replace_missing_kill(prefork, Mock())
    assert prefork.terminate_job is own


def test_celery_tries_to_reconnect_every_second(monkeypatch):
    monkeypatch.setattr(kombu.utils.functional, "sleep", lambda seconds: None)
    monkeypatch.setattr(transport.Transport, "establish_connection", Mock(side_effect=ConnectionRefusedError))
    pauses = []
    with pytest.raises(kombu.exceptions.OperationalError):
        compat.BrokerApp(NOWHERE).connection_for_read().ensure_connection(lambda _, pause: pauses.append(pause), 4)
    assert pauses == [1] * 4


def test_the_boot_steps_that_planward_waits_for_exist():
    for name in ("celery.worker.components:Pool", "celery.worker.consumer.tasks:Tasks", *compat.FlushEvents.requires):
        assert issubclass(resolve_name(name), celery.bootsteps.Step)


def test_celery_lists_its_apps_as_weak_references():
    app = celery.Celery(set_as_current=False, fixups=[])
    assert app in [reference() for reference in celery._state._get_active_apps().data.copy()]


@pytest.fixture
def channel():
    with kombu.Connection("memory://") as connection:
        yield connection.default_channel


def test_celery_reads_a_wake_up_and_its_chain(channel):
    app = compat.BrokerApp(NOWHERE)

    @app.task(name=envelopes.STEP, shared=False, lazy=False)
    def task(plan_id, job):
        pass

    raw = envelopes.step("p", "a", "bank.pay", 1.0, envelopes.tail_of("p", ["b", "c"]))
    request = Request(channel.message_to_python(json.loads(raw)), app=app, task=task)
    assert (request.type, request.name, request.args) == (envelopes.STEP, "bank.pay", ["p", "a"])
    assert envelopes.plan_of_task(request.id) == "p"
    task.push_request(request.request_dict, **request.message.payload[2])
    assert [celery.signature(link, app=app).args for link in compat.take_chain(task)] == [["p", "c"], ["p", "b"]]
    assert task.request.chain is None


@pytest.mark.parametrize("compression", [None, "gzip", "bzip2", "lzma"])
@pytest.mark.parametrize("protocol", [1, 2])
def test_a_task_that_celery_sends_is_read(channel, protocol, compression):
    app = celery.Celery(set_as_current=False, fixups=[], broker="memory://", changes={"task_protocol": protocol})
    options = {"queue": "internals", "task_id": "t", "compression": compression, "producer": kombu.Producer(channel)}
    app.send_task(envelopes.DISPATCH, [{"steps": []}], ignore_result=True, **options)
    assert Message.read(kombu_json.dumps(channel._get("internals")).encode()).plan() == ({"steps": []}, "t")


def test_each_type_that_kombu_wraps_is_unwrapped():
    values = [Decimal("1.10"), datetime(2030, 1, 2, tzinfo=UTC), date(2030, 1, 2), time(3), UUID(int=1), b"a", b"\xff"]
    texts = ["1.10", "2030-01-02T00:00:00+00:00", "2030-01-02", "03:00:00", str(UUID(int=1)), "YQ==", "/w=="]
    assert envelopes.untyped(json.loads(kombu_json.dumps(values))) == texts


def test_kombu_does_not_convert_data_that_only_looks_wrapped():
    data = {"__type__": "decimal", "__value__": "1"}
    assert envelopes.unmarked(kombu_json.loads(json.dumps(envelopes._literal(data)))) == data


def test_kombu_names_its_priority_queues_as_the_intake_does():
    unconnected = object.__new__(kombu_redis.Channel)
    names = {unconnected._q_for_pri(keys.PLANS_QUEUE, priority) for priority in range(10)}
    assert names == {keys.PLANS_QUEUE, *intake._PRIORITY_QUEUES}


def test_kombu_writes_an_address_without_its_password():
    address = Address("redis://:a-password@127.0.0.1:1")
    assert json.loads(kombu_json.dumps(address)) == repr(address)


def test_amqp_delivers_a_message_whose_properties_it_cannot_parse():
    delivered = []
    handle = amqp._lenient_frames(SimpleNamespace(bytes_recv=0), lambda *call: delivered.append(call[-1]))
    headers = b"\x01k?"  # a field of a type that does not exist
    handle((1, 1, struct.pack(">HH", 60, 60)))  # basic.deliver
    handle((2, 1, struct.pack(">HHQHI", 60, 0, 2, 0x2000, len(headers)) + headers))
    handle((3, 1, b"{}"))
    assert [(message.body, message.properties) for message in delivered] == [(b"{}", {})]


def test_redis_asks_planwards_sentinels_for_the_primary(monkeypatch):
    monkeypatch.setattr(pools._Sentinels, "discover_master", lambda self, service: (service, 1))
    assert pools.pool(Address("redis+sentinel://127.0.0.1:1/main")).get_master_address() == ("main", 1)


def test_a_redis_pool_reports_a_disconnection():
    sockets = pools.pool(Address(NOWHERE), (disconnected := []).append)
    sockets._available_connections.append(connection := sockets.make_connection())
    sockets.disconnect()
    assert disconnected == [connection]


class Inner(BaseModel):
    count: int = 0
    text: SecretStr = SecretStr("a")
    data: SecretBytes = SecretBytes(b"b")
    number: Secret[int] = Secret[int](1)


class Outer(BaseModel):
    inner: Inner


def test_pydantic_builds_a_nested_model_from_a_changed_schema():
    """Without `_use_prebuilt=False` it would reuse the model's own validator, which takes "7"."""
    with pytest.raises(ValidationError):
        pydantic_json.validator(Outer, False).validate_python({"inner": {"count": "7"}})


def test_pydantics_masking_of_each_kind_of_secret_is_found_and_undone():
    assert pydantic_json.dump(Outer(inner=Inner())) == {"inner": {"count": 0, "text": "a", "data": "Yg==", "number": 1}}
