"""How `throttle_url` and the broker's URL are read."""

import traceback
from ssl import CERT_NONE

import pytest
from celery import Celery
from kombu import Connection
from redis import UsernamePasswordCredentialProvider

from harness.processes import is_listening
from harness.redis_server import RedisServer
from throttle import InvalidRule, StoreUnavailable, Throttler
from throttle.store.connection.address import broker_address, parse_address

ONE = [("a", 6379)]


def read(address):
    return address.kind, list(address.nodes), dict(address.options)


@pytest.mark.parametrize(
    ("url", "kind", "nodes", "options"),
    [
        ("redis://", "server", [("localhost", 6379)], {}),
        (" REDIS://a:7000/2\n", "server", [("a", 7000)], {"db": 2}),
        ("redis://a/;", "server", ONE, {}),
        ("valkey://a", "server", ONE, {}),
        ("valkeys://a", "server", ONE, {"ssl": True}),
        ("redis://[::1]:7000", "server", [("::1", 7000)], {}),
        ("redis://me:p%40ss@a", "server", ONE, {"username": "me", "password": "p@ss"}),
        ("redis://:p;s@s@a", "server", ONE, {"password": "p;s@s"}),
        ("redis://a?socket_timeout=1", "server", ONE, {"socket_timeout": 1}),
        (
            "rediss://a?ssl_cert_reqs=CERT_NONE",
            "server",
            ONE,
            {"ssl": True, "ssl_cert_reqs": "none"},
        ),
        ("redis+cluster://a; redis+cluster://b:1", "cluster", [*ONE, ("b", 1)], {}),
        (["rediss+cluster://a/0"], "cluster", ONE, {"ssl": True, "db": 0}),
        (
            "sentinel://a?master_name=m;sentinel://b",
            "sentinel",
            [("a", 26379), ("b", 26379)],
            {"master_name": "m"},
        ),
    ],
)
def test_spellings(url, kind, nodes, options):
    assert read(parse_address(url, {})) == (kind, nodes, options)


@pytest.mark.parametrize(
    "url",
    ["unix:///r.sock?db=2", "socket:///r.sock?db=2", "redis+socket:///r.sock?virtual_host=2"],
)
def test_unix_sockets(url):
    assert parse_address(url, {}).options == {"path": "/r.sock", "db": 2}


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        (7, "not a URL"),
        (" ; ", "blank"),
        ("a:6379", "no scheme"),
        (":4711@redis://a", "no scheme"),
        ("amqp://me:4711@a", "starts with amqp://"),
        ("redis://:4711@a:port", "bad port"),
        ("redis://:4711@a/zero", "bad port, database"),
        ("redis://:4711@a?socket_timeout=long", "or option"),
        ("redis://:4711@a?colour=red", "colour"),
        ("redis://:4711/x@a", "%-escapes"),
        ("redis://:4711#x@a", "%-escapes"),
        ("redis://me:4711?x@a", "%-escapes"),
        ("redis://:[4711@a", "%-escapes"),
        ("redis://:4711@a;redis://b", "several servers"),
        ("redis+cluster://:4711@a;sentinel://b", "several servers"),
        ("redis+cluster://:4711@a/1", "only database 0"),
        ("sentinel://:4711@a", "master_name"),
        ("redis://:4711@a?max_connections=-1", "max_connections"),
        ("redis://:4711@a?credential_provider=no_such.Class", "no_such.Class, gave ModuleNotFound"),
        ("redis://:4711@a?credential_provider=builtins.dict", "Give a redis.CredentialProvider"),
        ("unix://run/redis.sock", "full path"),
    ],
)
def test_a_bad_url_is_an_error_with_its_cause_and_without_its_password(url, cause):
    with pytest.raises(InvalidRule, match=cause) as caught:
        parse_address(url, {})
    assert "4711" not in "".join(traceback.format_exception(caught.value))


def test_options_beat_the_url_and_an_address_never_shows_its_password():
    address = parse_address("redis://:first@a/1", {"password": "second"})
    assert address.options["password"] == "second"
    assert str(address) == "a:6379/1"
    assert "second" not in repr(address)


@pytest.mark.parametrize(
    ("broker", "expected"),
    [
        (Connection("redis://:p%40%3B@a/3"), ("server", ONE, {"password": "p@;", "db": 3})),
        (Connection("redis://a;redis://b"), ("server", ONE, {})),
        (
            Connection("redis://a", ssl={"ssl_ca_certs": "/ca"}),
            ("server", ONE, {"ssl": True, "ssl_ca_certs": "/ca"}),
        ),
        (
            Connection(
                "sentinel://:p@a:1/2;sentinel://:p@b:1/2",
                transport_options={"master_name": "m", "visibility_timeout": 9},
            ),
            ("sentinel", [("a", 1), ("b", 1)], {"password": "p", "db": 2, "master_name": "m"}),
        ),
        (Connection("redis://"), ("server", [("127.0.0.1", 6379)], {})),
        (Connection("redis://a//"), ("server", ONE, {})),
        (Connection("redis://a//4?heartbeat=9"), ("server", ONE, {"db": 4})),
        (Connection("redis://[::1]:7/"), ("server", [("::1", 7)], {})),
        (Connection(["redis://a", "redis://b"], failover_strategy="shuffle"), ("server", ONE, {})),
        (Connection("redis://a", ssl=True), ("server", ONE, {})),
        (Connection("rediss://a"), ("server", ONE, {"ssl": True, "ssl_cert_reqs": CERT_NONE})),
        (
            Connection("a", "me", "p", 5, "7", transport="kombu.transport.redis:Transport"),
            ("server", [("a", 7)], {"username": "me", "password": "p", "db": 5}),
        ),
        (Connection("redis://a", transport_options={"master_name": "m"}), ("server", ONE, {})),
        (
            Connection("redis+socket://:p@localhost/r.sock?virtual_host=2"),
            ("server", [("localhost", 6379)], {"path": "/r.sock", "password": "p", "db": 2}),
        ),
        (
            Connection(
                "sentinel://a; sentinel://b:1;c;", "me", "p", transport_options={"master_name": "m"}
            ),
            (
                "sentinel",
                [("a", 26379), ("b", 1)],
                {"username": "me", "password": "p", "master_name": "m"},
            ),
        ),
    ],
)
def test_the_broker_as_the_store(broker, expected):
    assert read(broker_address(broker, {})) == expected


@pytest.mark.parametrize("place", ["redis://me:p@a", "redis+socket:///r.sock", "sentinel://:p@a"])
def test_a_credential_provider_in_the_brokers_url_replaces_its_login(place):
    url = f"{place}?credential_provider=redis.UsernamePasswordCredentialProvider"
    options = broker_address(Connection(url, transport_options={"master_name": "m"}), {}).options
    assert isinstance(options["credential_provider"], UsernamePasswordCredentialProvider)
    assert not {"username", "password"} & set(options)


def test_another_broker_needs_a_store():
    with pytest.raises(InvalidRule, match="Set throttle_url"):
        broker_address(Connection("amqp://a"), {})


@pytest.mark.parametrize(
    "config",
    ["requirepass another\n", 'rename-command AUTH ""\nrename-command HELLO ""\n'],
    ids=["wrong password", "a server that quotes the command"],
)
def test_a_failed_login_does_not_show_the_password(tmp_path, config):
    with RedisServer(tmp_path) as server:
        server.kill()
        (tmp_path / "redis.conf").write_text(config)
        server._answers = lambda: is_listening(server.port)
        server.start()
        app = Celery(set_as_current=False, broker=server.url.replace("//", "//:hunter2@"))
        with pytest.raises(StoreUnavailable) as caught:
            Throttler(app).queues()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
