"""A large message is stored apart from its job's record, and goes when the job does."""

from dataclasses import replace
from math import inf

import pytest

from tests.support.world import World
from throttle import Unique
from throttle.store.admin import controls, integrity

PADDING = b" " * 5000


def send_large(world, **fields):
    job, new = world._make("send", None, **fields)
    answer = world.poll(world.worker, [replace(new, message=new.message + PADDING)])
    job.discard = answer.discards.get(0)
    return job


def messages(world):
    return [key for key in world.stored_keys() if key.startswith("message:")]


def test_a_message_is_written_once_and_read_once_for_each_claim(fresh_redis):
    world = World(fresh_redis.url)
    world.task("send", "1/s")
    with fresh_redis.client.monitor() as monitor:
        first, second = send_large(world, duration=inf), send_large(world, duration=inf)
        world.run(1.5)
        world.finish(first)
        world.finish(second, "rejected")
        world.run(1)
        world.finish(second)
        world.store.client.echo("end")
        copies = []
        while (words := monitor.next_command()["command"].split(" "))[0] != "ECHO":
            has_message = len(words) > len(PADDING) or ":message:" in words[-1]
            if has_message and words[0] not in ("EVALSHA", "EXISTS"):
                copies.append(words[0])
    assert (len(first.starts), len(second.starts)) == (1, 2)
    assert (copies, messages(world)) == (["SET", "SET", "GET", "GET"], [])


@pytest.mark.parametrize("is_claimed", [False, True])
def test_a_standby_keeps_its_own_message(world, is_claimed):
    world.task("send", "1/s", unique=Unique("n", keep="first"))
    world.control("pause", "send")
    first, repeat = send_large(world, n=1, duration=inf), send_large(world, n=1)
    assert len(messages(world)) == 2
    if is_claimed:
        world.control("resume", "send")
        world.run(0.1)
        world.finish(first, "revoked")
    else:
        list(controls.revoke(world.store, [first.id], []))
        world.control("resume", "send")
    world.run(5)
    assert (len(repeat.starts), messages(world), world.faults()) == (1, [], [])


@pytest.mark.parametrize("family", ["message:", "jobs", "leases:"])
def test_an_eviction_leaves_no_job_without_a_message_nor_the_reverse(world, family):
    world.task("send", "1/s")
    running, held = send_large(world, duration=inf), send_large(world)
    evicted = [world.store.prefix + key for key in world.stored_keys() if key.startswith(family)]
    world.store.client.delete(*evicted)
    assert integrity.repair(world.store) == (family != "leases:")
    world.finish(running, "rejected" if family == "message:" else "succeeded")
    new = world.send("send")
    world.run(5)
    assert (len(running.starts), len(held.starts), len(new.starts)) == (1, family == "leases:", 1)
    assert (messages(world), world.faults()) == ([], [])
