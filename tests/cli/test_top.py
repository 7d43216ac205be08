"""`top` as a process of its own, on a pseudo-terminal."""

import json
import os
import pty
import select
import signal
import subprocess
from contextlib import contextmanager

from harness.processes import wait_for


@contextmanager
def top(cli, *arguments):
    """Yield a function that waits for a text on the screen, and returns all since the last."""
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        cli.command("top", "--interval", "200ms", *arguments),
        cwd=cli.project.folder,
        env={**os.environ, "TERM": "xterm", "COLUMNS": "80", "LINES": "24", "PYTHONUTF8": "1"},
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        # A shell's background job inherits a SIGINT that is ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )

    def until(text):
        seen = bytearray()

        def is_shown():
            while select.select([ours], [], [], 0)[0]:
                seen.extend(os.read(ours, 65536))
            return text.encode() in seen or process.poll() is not None

        wait_for(is_shown, f"{text!r} on the screen")
        assert text.encode() in seen, seen.decode(errors="replace")
        return seen.decode(errors="replace")

    try:
        yield until
        process.send_signal(signal.SIGINT)
        wait_for(lambda: until("") is not None and process.poll() is not None, "top to end")
        assert process.returncode == 0
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)


def test_top_follows_the_backlog(shop, hold):
    with top(shop, "keyed") as until:
        assert "paused" not in until("Needs a worker")
        hold("a", "b")
        until("paused until resumed")
        shop.project.module.keyed.delay("c")
        until("█")
        shop("pause", "keyed", "--key", "\x1b]0;title\x07")
        assert "\x07" not in until(r"\u001b]0;title\u0007")


def test_top_outlasts_an_outage(project, cli, own_redis):
    project.define("", throttle_url=own_redis.url)
    with top(cli) as until:
        until("No rules")
        own_redis.kill()
        until("Trying again")
        own_redis.start()
        until("No rules")


def test_top_prints_a_line_of_json_for_each_update(shop):
    with top(shop, "shared", "--json") as until:
        first = until("]\r\n").splitlines()[0]
        shop("pause", "shared")
        until('"paused": true')
    assert [(each["name"], each["paused"]) for each in json.loads(first)] == [("shared", False)]
