import socket
import time

import pytest

from harness.processes import wait_for
from tests.docs.reader import finish
from tests.docs.stand_in import reply

ANSWER, ANNOUNCE = "telegram_tasks.answer", "telegram_tasks.announce"


@pytest.fixture
def telegram(provider):
    provider.answer = lambda call: reply({"ok": True, "result": {"message_id": 1}})
    return provider


def test_a_429_pauses_the_bot_and_an_answer_passes_a_broadcast(site, telegram):
    flood = {"ok": False, "error_code": 429, "parameters": {"retry_after": 600}}
    telegram.next_replies = [reply(flood, 429)]
    results = [site.send(ANNOUNCE, 1000, "news")]
    wait_for(lambda: site.throttler.status("telegram")[0].paused, "the 429's pause")
    results += [site.send(ANNOUNCE, 1000 + n, "news") for n in range(1, 45)]
    results += [site.send(ANSWER, 7, "answer")]
    wait_for(lambda: site.throttler.status("telegram")[0].held == 46, "46 held jobs")
    began = time.time()
    assert site.throttler.resume("telegram-chat", key=1000) == 1  # The 429 paused its chat too.
    site.throttler.resume("telegram")
    assert finish(results) == [1] * 46
    calls = telegram.calls[1:]
    assert calls[0].path == "/botbot-secret/sendMessage"
    assert calls[-1].time - began >= 45 / 30
    assert [call.json["text"] for call in calls].index("answer") < 30


def test_both_tasks_share_a_chats_pace(site, telegram):
    began = time.time()
    finish([site.send(ANSWER, 8, "one"), site.send(ANNOUNCE, "8", "two")])
    assert telegram.calls[1].time - began >= 1


def test_only_groups_stop_at_twenty_a_minute(site, telegram):
    for chat in (9, -9):
        site.throttler.override("telegram-chat", "100/s", key=chat)
    finish([site.send(ANSWER, 9, "private") for _ in range(21)])
    finish([site.send(ANSWER, -9, "group") for _ in range(20)])
    extra = site.send(ANSWER, -9, "group")
    assert site.wait_blocked(extra, "telegram-group").key == "-9"
    assert site.throttler.cancel(extra.id)


def test_a_failure_does_not_show_the_token(reader):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        port = not_listening.getsockname()[1]
        process = reader.start(
            "-c",
            "from telegram_tasks import send; send(10, 'lost')",
            TELEGRAM_URL=f"http://127.0.0.1:{port}",
            ALLOWED_PORTS=str(port),
        )
        process.popen.wait(120)
    assert "No answer from Telegram" in process.output
    assert "bot-secret" not in process.output
