"""Each kind of store, under a real worker."""

import subprocess
import tempfile

import pytest

from harness.processes import free_port, wait_for
from harness.proxy import Proxy
from harness.redis_groups import MASTER_NAME, cluster, sentinel
from harness.redis_server import RedisServer
from tests.faults.helpers import (
    BACK,
    DOWN,
    SEND,
    hold,
    numbers,
    wait_acked,
    wait_idle,
    wait_log,
    wait_numbers,
    with_broker,
)
from tests.support.project import most_within
from throttle import LeakyBucket, StoreUnavailable


def run_paced(project, **settings):
    proj = project.define(SEND.format(rate="10/s"), **settings)
    worker = project.worker(pool="threads")
    assert [each.get(timeout=60) for each in [proj.send.delay(n) for n in range(12)]]
    wait_idle(project)
    assert numbers(project) == list(range(12))
    assert most_within(project.records(), 1) <= 10
    assert DOWN not in worker.output
    return worker


def test_a_broker_on_a_unix_socket_is_the_store(project, tmp_path):
    with (
        tempfile.TemporaryDirectory() as short,  # A socket's path has at most 107 bytes.
        RedisServer(tmp_path / "redis", "--unixsocket", f"{short}/r.sock") as server,
    ):
        run_paced(project, broker_url=f"redis+socket://{short}/r.sock")
        assert server.client.keys("*throttle*")


def test_a_broker_with_a_password_and_a_database_is_the_store(project, tmp_path):
    with RedisServer(tmp_path / "redis", config='requirepass "hunter2@/;#"\n') as server:
        url = f"redis://:hunter2%40%2F%3B%23@127.0.0.1:{server.port}/3"
        worker = run_paced(project, broker_url=url)
        assert "hunter2" not in worker.output
        with project.app.connection_for_write() as broker:
            assert broker.default_channel.client.keys("*throttle*")


def test_a_broker_with_a_credential_provider_is_the_store(project, tmp_path, monkeypatch):
    (project.folder / "vault.py").write_text(
        "import redis\n"
        "class Login(redis.CredentialProvider):\n"
        "    def get_credentials(self):\n"
        "        return 'default', 'hunter2'\n"
    )
    monkeypatch.syspath_prepend(project.folder)
    with RedisServer(tmp_path / "redis", config="requirepass hunter2\n") as server:
        run_paced(project, broker_url=f"{server.url}?credential_provider=vault.Login")


def test_a_tls_store_is_used_only_if_its_certificate_is_trusted(project, tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "cert.pem", free_port()
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -addext"
    subprocess.run(
        [*request.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate],
        check=True,
        capture_output=True,
    )
    config = (
        f"tls-port {port}\ntls-cert-file {certificate}\ntls-key-file {key}\ntls-auth-clients no\n"
    )
    with RedisServer(tmp_path / "redis", config=config):
        url = f"rediss://127.0.0.1:{port}/0?ssl_cert_reqs=CERT_REQUIRED"
        project.define(SEND.format(rate="10/s"), throttle_url=url)
        with pytest.raises(StoreUnavailable, match="certificate verify failed"):
            project.throttler.status()
        run_paced(project, throttle_url=f"{url}&ssl_ca_certs={certificate}")


def test_a_cluster_serves_any_keys_under_a_shared_rule(project, tmp_path):
    with cluster(tmp_path) as nodes:
        proj = project.define(
            """
            @task
            @throttled(SlidingLog("3/s", key="key", margin=0.5), SlidingLog("6/s", margin=0.5))
            def send(key, n):
                record(key, n=n)
            """,
            throttle_url=";".join(f"redis+cluster://127.0.0.1:{node.port}" for node in nodes),
        )
        worker, keys = project.worker(), ["a", "b", "x{y}"]
        results = [proj.send.delay(key, n) for key in keys for n in range(8)]
        project.wait_records(6)
        for node in nodes:
            node.client.script_flush()
        for result in results:
            result.get(timeout=60)
        wait_idle(project)
    assert most_within(project.records(), 1) <= 6
    for key in keys:
        assert numbers(project, key) == list(range(8))
        assert most_within(project.records(key), 1) <= 3
    assert DOWN not in worker.output


def test_a_sentinel_failover_keeps_what_the_replica_had(project, tmp_path):
    with sentinel(tmp_path) as (watcher, master, replica):
        proj = project.define(
            SEND.format(rate="20/s"),
            throttle_url=f"sentinel://127.0.0.1:{watcher.port}",
            throttle_options={"master_name": MASTER_NAME},
        )
        worker = project.worker()
        hold(project, proj.send, 30)
        written = master.client.info()["master_repl_offset"]
        wait_for(lambda: replica.client.info()["slave_repl_offset"] >= written, "replication")
        master.kill()
        wait_log(worker, DOWN)
        for n in range(30, 40):
            proj.send.delay(n)
        wait_log(worker, BACK)
        assert replica.client.info()["role"] == "master"
        assert project.records() == []  # The pause has survived too.

        project.throttler.resume("send")
        wait_numbers(project, 40)
        wait_idle(project)
    assert numbers(project) == list(range(40))
    assert most_within(project.records(), 1) <= 20


@pytest.mark.parametrize("replicas", [0, 1])
def test_waiting_for_a_replica_saves_the_last_writes(project, store, tmp_path, replicas):
    store.client.config_set("repl-diskless-sync-delay", 0)
    with (
        Proxy(store.port) as link,
        RedisServer(tmp_path / "replica", config=f"replicaof 127.0.0.1 {link.port}\n") as replica,
    ):
        wait_for(lambda: replica.client.info()["master_link_status"] == "up", "the replica to sync")
        proj = project.define(SEND.format(rate="100/s"), throttle_replicas=replicas)
        worker = project.worker(pool="threads")
        hold(project, proj.send, 10)
        written = store.client.info()["master_repl_offset"]
        wait_for(lambda: replica.client.info()["slave_repl_offset"] >= written, "replication")

        link.cut()
        for n in range(10, 13):
            proj.send.delay(n)
        if replicas:
            wait_log(worker, "has 0 of the 1 replicas")
            with pytest.raises(StoreUnavailable, match="throttle_replicas") as caught:
                project.throttler.enqueue_many([proj.send.s(99)])
            assert (caught.value.accepted, len(caught.value.uncertain)) == ([], 1)
            other = LeakyBucket("1/s", name="other")
            with pytest.raises(StoreUnavailable), project.throttler.acquire(other):
                pass
            assert with_broker(project) == 3
        else:
            wait_acked(project)

        # The store goes back to what its replica has, as in a failover.
        replica.client.replicaof("NO", "ONE")
        for follower, leader in (store, replica), (replica, store):
            leader.client.config_set("repl-diskless-sync-delay", 0)
            follower.client.replicaof("127.0.0.1", leader.port)
            wait_for(lambda f=follower: f.client.info()["master_link_status"] == "up", "a sync")
            store.client.replicaof("NO", "ONE")
        project.throttler.resume("send")
        expected = 13 if replicas else 10
        wait_numbers(project, expected)
        wait_idle(project)
        wait_acked(project)
    assert numbers(project) == list(range(expected))


def test_a_store_that_is_demoted_to_a_replica_holds_jobs_until_it_is_master_again(project, store):
    proj = project.define(SEND.format(rate="100/s"))
    worker = project.worker(pool="threads")
    with RedisServer(project.folder / "master") as master:
        store.client.replicaof("127.0.0.1", master.port)
        wait_log(worker, DOWN)
        result = proj.send.delay(0)
        assert proj.plain.delay(7).get(timeout=60) == 7
        assert project.records() == []
        store.client.replicaof("NO", "ONE")
    assert result.get(timeout=60) == 0
    assert "Traceback" not in worker.output
