"""Taking jobs from a Redis broker in bulk gives what kombu gives alone, in fewer round trips."""

import json
import random
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest
import redis
from kombu import Connection, Queue

from harness.redis_server import RedisServer
from throttle.worker.celery_compat.bulk import LARGEST, take_in_bulk

QUEUES = ["b", "c", "a"]


class Broker:
    """One consumer of three queues. `seen` has the messages that it has been given."""

    def __init__(self, stack, url, in_bulk, prefetch, options):
        self.connection = stack.enter_context(Connection(url, transport_options=options))
        self.seen = []
        queues = [Queue(name, routing_key=name) for name in QUEUES]
        self.consumer = self.connection.Consumer(queues, on_message=self.seen.append)
        self.consumer.qos(prefetch_count=prefetch)
        if in_bulk:
            take_in_bulk(SimpleNamespace(task_consumer=self.consumer), "job".__eq__)
        self.consumer.consume()

    def send(self, n, task="job", queue="a", priority=0, body="", **headers):
        headers |= {"task": task, "n": n}
        self.connection.Producer().publish(
            body, routing_key=queue, priority=priority, headers=headers
        )

    def read(self):
        """Return the numbers of the messages that one BRPOP leads to."""
        before = len(self.seen)
        self.connection.drain_events(timeout=30)
        return [each.headers["n"] for each in self.seen[before:]]

    def read_all(self, count):
        reads = []
        while sum(map(len, reads)) < count:
            reads.append(self.read())
        return reads


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("broker")) as server:
        yield server


@pytest.fixture
def client(server):
    with redis.Redis.from_url(server.url) as client:
        client.flushall()
        yield client


@pytest.fixture
def connect(server, client):
    with ExitStack() as stack:
        yield lambda in_bulk=True, prefetch=0, url=server.url, **options: Broker(
            stack, url, in_bulk, prefetch, options
        )


@pytest.mark.parametrize("strategy", ["round_robin", "priority", "sorted"])
def test_messages_come_in_kombus_order(connect, strategy):
    orders = []
    for in_bulk in (False, True):
        broker = connect(in_bulk, queue_order_strategy=strategy, global_keyprefix=f"{in_bulk}:")
        choose = random.Random(1).choice
        for n in range(120):
            broker.send(n, choose(["job"] * 9 + ["plain"]), choose([*QUEUES, "a"]), choose([0, 9]))
        reads = broker.read_all(120)
        orders.append([n for each in reads for n in each])
    assert orders[0] == orders[1] != list(range(120))
    assert len(reads) < 40


def test_it_takes_no_more_than_the_window_has_room_for(connect, client):
    broker = connect(prefetch=5)
    for n in range(20):
        broker.send(n)
    assert broker.read() == [0, 1, 2, 3, 4]
    assert client.llen("a") == 15
    for message in broker.seen[:3]:
        message.ack()
    assert broker.read() == [5, 6, 7]
    assert client.hlen("unacked") == client.zcard("unacked_index") == 5


def test_other_messages_go_kombus_way(connect):
    broker = connect()
    odd = {2: {"task": "plain"}, 5: {"body": "x" * (LARGEST + 1)}, 8: {"odd": "\ud800"}}
    for n in range(11):
        broker.send(n, **odd.get(n, {}))
    assert broker.read_all(11) == [[0, 1], [2], [3, 4], [5], [6, 7], [8, 9, 10]]


@pytest.mark.parametrize(("task", "reads"), [("job", [[0, 1, 2]]), ("plain", [[0], [1], [2]])])
def test_unacked_messages_are_recorded_as_kombu_does_and_restored(connect, client, task, reads):
    broker = connect(global_keyprefix="p:")
    for n in range(3):
        broker.send(n, task, priority=9, large=2**63 - 1, empty=[], text="é/\n")
    (key,) = client.keys("p:a*")
    sent = [json.loads(each) for each in client.lrange(key, 0, -1)]
    assert broker.read_all(3) == reads
    records = {tag.decode(): json.loads(x) for tag, x in client.hgetall("p:unacked").items()}
    assert records == {each["properties"]["delivery_tag"]: [each, "", "a"] for each in sent}
    now = client.time()[0]
    assert client.zcount("p:unacked_index", now - 60, now + 60) == 3
    broker.connection.close()
    assert sum(map(client.llen, client.keys("p:a*"))) == 3
    assert not client.exists("p:unacked", "p:unacked_index")


def test_a_worker_that_stops_amid_a_batch_restores_all_of_it(connect, client):
    broker = connect()
    for n in range(5):
        broker.send(n)

    def stop(message):
        if message.headers["n"] == 1:
            raise SystemExit

    broker.consumer.on_message = stop
    with suppress(SystemExit):
        broker.read()
    assert client.llen("a") == 0
    broker.connection.close()
    assert client.llen("a") == 5


@pytest.mark.parametrize("forbidden", ["@scripting", "lindex", "rpop"])
def test_a_broker_that_forbids_the_script_delivers_one_by_one(connect, client, server, forbidden):
    client.execute_command("ACL SETUSER app reset on >secret ~* &* +@all", f"-{forbidden}")
    broker = connect(url=server.url.replace("//", "//app:secret@"))
    for n in range(3):
        broker.send(n)
    assert broker.read_all(3) == [[0], [1], [2]]
    assert client.hlen("unacked") == 3
    for message in broker.seen:
        message.ack()
    assert not client.exists("unacked", "unacked_index", "a")


def test_a_transport_without_unacked_messages_is_left_alone(connect, client):
    broker = connect(ack_emulation=False)
    for n in range(2):
        broker.send(n)
    assert broker.read_all(2) == [[0], [1]]
    assert not client.exists("unacked")
