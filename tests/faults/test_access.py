"""The user that the manual gives, and tokens that expire."""

import re
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import pytest
import redis
from celery import Celery

import throttle
from harness.processes import wait_for
from harness.redis_groups import MASTER_NAME, cluster, cluster_url, replicated, sentinel
from harness.redis_server import RedisServer
from tests.faults.helpers import DOWN, SEND, wait_idle, wait_numbers
from throttle.settings import read_settings
from throttle.store.admin.reports import catalogue
from throttle.store.connection import logins

MANUAL = (Path(__file__).parents[2] / "docs" / "guides" / "production.md").read_text()
[ACL] = re.findall(r"^ACL SETUSER .*", MANUAL, re.MULTILINE)
SHARDED = """
from throttle import Shard
one = Concurrency(1, name="one")

@task
@throttled(SlidingLog("50/s", key="n", name="log", shard=Shard("s", ways=2)))
def spread(n):
    return n
"""


def use_everything(project, url):
    proj = project.define(
        SEND.format(rate="20/s") + SHARDED,
        throttle_url=url.replace("//", "//throttle:PASSWORD@"),
        broker_url=project.settings["broker_url"].replace("/0", "/7"),
        broker_transport_options={},
    )
    worker, throttler = project.worker(pool="threads"), project.throttler
    throttler.pause("send")
    results = [proj.send.delay(n) for n in range(5)]
    project.wait_held("send", 5)
    throttler.enqueue_many([proj.send.s(5)])
    assert throttler.explain(results[0].id).reason == "paused"
    assert len(throttler.jobs("send")) == 6
    assert throttler.cancel(results[4].id)
    throttler.override("pace", "50/s")
    throttler.resume("send")
    wait_numbers(project, 4)
    assert [proj.spread.delay(n).get(timeout=60) for n in range(4)] == [0, 1, 2, 3]
    with throttler.acquire(proj.one):
        assert throttler.status("one")[0].running == 1
    wait_idle(project)
    throttler.reset("log")
    check = project.celery("throttle", "check", "--deep")
    assert check.popen.wait(120) == 0, check.output
    assert DOWN not in worker.output


def test_the_user_that_the_manual_gives_can_do_everything(project, tmp_path):
    with replicated(tmp_path) as (master, _):
        master.client.execute_command(*ACL.split())
        use_everything(project, master.url)
        assert master.client.acl_log() == []
        assert "cmdstat_wait" in master.client.info("commandstats")


def test_the_manuals_user_works_on_cluster(project, tmp_path):
    [addition] = re.findall(r"On Cluster, add `(.*?)`", MANUAL)
    with cluster(tmp_path, 1) as [node]:
        node.client.execute_command(*ACL.split(), addition)
        use_everything(project, cluster_url([node]))
        assert node.client.acl_log() == []


def test_the_manuals_user_may_run_each_command_of_the_lua(own_redis):
    ask = own_redis.client.execute_command
    ask(*ACL.split())
    lua = "".join(each.read_text() for each in Path(throttle.__file__).parent.rglob("*.lua"))
    known = own_redis.client.command()
    used = {word.lower() for word in re.findall(r"'([A-Z]+)'", lua)} & known.keys()
    assert len(used) > 30
    for name in used:
        arguments = ["throttle:{throttle}:key"] * (abs(known[name]["arity"]) - 1)
        assert ask("ACL DRYRUN", "throttle", name, *arguments) in (b"OK", "OK"), name


def test_the_manuals_user_can_harm_nothing_else(own_redis):
    own_redis.client.execute_command(*ACL.split())
    refused = (
        *("CLIENT KILL TYPE normal", "CLIENT PAUSE 1", "CLIENT UNBLOCK 1", "CLIENT LIST"),
        *("FUNCTION FLUSH", "FUNCTION DELETE x", "FUNCTION LOAD x", "SCRIPT FLUSH", "SCRIPT KILL"),
        *("FLUSHALL", "FLUSHDB", "SWAPDB 0 1", "CONFIG GET save", "KEYS *", "REPLICAOF NO ONE"),
        *("GET celery", "DEL celery", "PUBLISH celery.pidbox x", "PUBSUB CHANNELS", "ACL LIST"),
    )
    with redis.Redis("127.0.0.1", own_redis.port, username="throttle", password="PASSWORD") as user:
        for command in refused:
            with pytest.raises(redis.exceptions.NoPermissionError):
                user.execute_command(*command.split())


class Tokens(redis.CredentialProvider):
    """Like Entra ID's provider, it serves only its last listener. Each token is another user's."""

    def __init__(self, server):
        self.server, self.number = server, 0
        self.issue()

    def issue(self):
        self.number += 1
        self.user = f"user{self.number}"
        self.server.client.execute_command(
            "ACL SETUSER", self.user, *f"on >{self.user} ~* &* +@all".split()
        )

    def stream(self):
        self.issue()
        self.listener(SimpleNamespace(try_get=lambda _: self.user, get_value=lambda: self.user))

    def get_credentials(self):
        return self.user, self.user

    def on_next(self, callback):
        self.listener = callback

    def on_error(self, callback):
        pass

    def users(self, kind="normal"):
        return {each["user"] for each in self.server.client.client_list(kind)} - {"default"}


@pytest.fixture(params=["server", "sentinel", "cluster"])
def tokens(request, tmp_path):
    with ExitStack() as stack:
        options = {}
        if request.param == "server":
            server = stack.enter_context(RedisServer(tmp_path))
            url = server.url
        elif request.param == "sentinel":
            watcher, server, _ = stack.enter_context(sentinel(tmp_path))
            url, options = f"sentinel://127.0.0.1:{watcher.port}", {"master_name": MASTER_NAME}
        else:
            [server] = stack.enter_context(cluster(tmp_path, 1))
            url = cluster_url([server])
        made, app = Tokens(server), Celery(set_as_current=False)
        app.conf.update(throttle_url=url, throttle_options={**options, "credential_provider": made})
        made.stores = [stack.enter_context(closing(read_settings(app).store())) for _ in range(2)]
        yield made


def test_every_connection_gets_a_renewed_token(tokens, monkeypatch):
    def use_stores():
        for store in tokens.stores:
            catalogue(store)
            store.node.ping()
        return tokens.users()

    assert use_stores() == {"user1"}
    tokens.stream()
    assert use_stores() == {"user2"}

    heard = []

    def renew_once(_):
        heard.append(tokens.users("pubsub"))
        tokens.stream()

    for _ in range(2):  # Each subscription ends with its token, and the worker makes the next.
        tokens.stores[0].notifications("worker", renew_once, lambda: True)
        wait_for(lambda: not tokens.users("pubsub"), "the subscription's end")
    assert heard == [{"user2"}, {"user3"}]

    tokens.issue()  # As in a forked child, nothing is streamed.
    later = logins.time.monotonic() + logins.ASK_EVERY
    monkeypatch.setattr(logins, "time", SimpleNamespace(monotonic=lambda: later))
    assert use_stores() == {"user5"}
