import threading
from contextlib import closing
from http.client import HTTPConnection

import pytest
from click.testing import CliRunner

from workers.client import TooManyRequests, post
from workers.downstream.__main__ import main
from workers.downstream.capacity import Account, Tank
from workers.downstream.server import Server
from workers.downstream.services import Services


@pytest.fixture
def server(monkeypatch):
    with Server("127.0.0.1", 0, Services(mail_rate=0.001, mail_burst=2)) as server:
        monkeypatch.setenv("DOWNSTREAM_ADDRESS", "{}:{}".format(*server.server_address))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_an_overflow_shuts_the_account_until_the_time_that_it_gave():
    account = Account(calls=Tank(per_second=2, size=2))
    moments = [(10, 0), (10, 0), (10, 1), (10.9, 1), (11, 0), (11, 0), (11, 1), (99, 0)]
    assert [(now, account.admit(now, calls=1)) for now, _ in moments] == moments


def test_a_refused_call_uses_nothing_and_waits_for_the_fullest_tank():
    account = Account(calls=Tank(0.001, 2), tokens=Tank(10, 100))
    assert account.admit(0, calls=1, tokens=100) == 0
    assert account.admit(0, calls=1, tokens=45) == 5
    assert account.admit(5, calls=1, tokens=45) == 0


def test_past_its_capacity_an_account_gets_429_with_retry_after(server):
    post("/mail", account="a", to="1")
    post("/mail", account="a", to="2")
    with pytest.raises(TooManyRequests) as refusal:
        post("/mail", account="a", to="3")
    wait = int(refusal.value.retry_after)
    assert 800 < wait <= 1000
    assert [call[1:3] for call in server.services.calls("a")] == [("1", 0), ("2", 0), ("3", wait)]
    assert post("/mail", account="b", to="4") == {"delivered": "4"}
    post("/mail", account="b", to=["5", "6", "7"])  # It counts as one call.
    assert server.services.calls("b")[1][1:] == ("5, 6, 7", 0, 3)


def test_the_receivers_capacity_changes_and_its_refusal_gives_no_time(server):
    post("/capacity", rate=0.001)
    for event in "12345":
        post("/hook", event=event)
    with pytest.raises(TooManyRequests) as refusal:
        post("/hook", event="6")
    assert refusal.value.retry_after is None
    post("/capacity", rate=1e9)
    post("/hook", event="7")
    assert [call.retry_after for call in server.services.calls("hooks")] == [0] * 5 + [None, 0]


def test_the_model_reserves_for_the_longest_reply_and_bills_the_real_one(server):
    for _ in range(2):  # Unrefunded, the first would leave no room for the second.
        reply = post("/complete", account="a", prompt="Hello.", max_tokens=29_000)
        assert 20 < reply["usage"]["total_tokens"] < 230


@pytest.mark.parametrize(
    ("path", "fields", "message"),
    [
        ("/mail", {"account": "a"}, "400.*'to'"),
        ("/complete", {"account": "a", "prompt": "", "max_tokens": 30_001}, "400.*max_tokens"),
        ("/capacity", {"rate": 0}, "400.*above 0"),
        ("/elsewhere", {}, "404.*/mail"),
    ],
)
def test_a_bad_request_is_told_why(server, path, fields, message):
    with pytest.raises(RuntimeError, match=message):
        post(path, **fields)


def test_a_body_that_is_not_json_is_a_bad_request(server):
    with closing(HTTPConnection(*server.server_address)) as connection:
        connection.request("POST", "/mail", b"to=someone")
        assert connection.getresponse().status == 400


def test_a_busy_port_is_one_line(server):
    port = server.server_address[1]
    result = CliRunner().invoke(main, ["--host=127.0.0.1", f"--port={port}"])
    assert result.exit_code == 1
    assert result.output.startswith(f"Error: Cannot listen on 127.0.0.1:{port}")
