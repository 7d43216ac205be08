import os
import re
import signal

import pytest
from matplotlib.image import imread

from harness.redis_server import RedisServer

SERVICES = 5  # Redis, the downstream and three workers.


def row(output, title):
    line = re.search(rf"│ {title} +│(.*)", output)[1]
    return [float(number) for number in re.findall(r"[\d.]+", line)]


def test_it_runs_whole_and_leaves_the_users_own_broker_alone(command, tmp_path):
    with RedisServer(tmp_path / "theirs") as theirs:
        names = ["BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND"]
        env = {f"CELERY_{name}": theirs.url for name in names}
        connections = theirs.client.info()["total_connections_received"]
        demo = command("workers.demo", "--out", str(tmp_path / "out"), **env)
        demo.wait_until(lambda: demo.started() >= SERVICES, "everything started")
        assert demo.popen.wait(170) == 0
        assert theirs.client.info()["total_connections_received"] == connections
    demo.assert_nothing_is_left()

    delivered, calls, refused, _, _ = row(demo.output, "Unthrottled")
    assert (delivered, calls) == (200, 200 + refused)
    # A stall can delay each of the 6 processes' calls into the next second.
    for title, burst in [("Leaky bucket", 1), ("Token bucket", 40)]:
        delivered, calls, refused, peak, _ = row(demo.output, title)
        assert (delivered, calls, refused) == (200, 200, 0)
        assert peak <= 25 + burst + 6
    delivered, calls, refused, _, seconds = row(demo.output, "Batches")
    assert (delivered, refused) == (200, 0)
    assert 4 <= calls <= 5 * (seconds + 0.1) + 6
    assert imread(tmp_path / "out/demo.png").shape[:2] == (1020, 2250)
    delivered, calls, refused, _, _ = row(demo.output, "Adaptive")
    assert calls == delivered + refused
    assert refused < calls / 10  # At its ceiling, most would be.
    assert imread(tmp_path / "out/adaptive.png").shape[:2] == (750, 1800)
    assert demo.output.rstrip().endswith("make live")


@pytest.mark.parametrize(
    ("number", "midway"),
    [(signal.SIGINT, False), (signal.SIGINT, True), (signal.SIGTERM, True), (signal.SIGHUP, False)],
)
def test_a_signal_leaves_nothing_behind(command, tmp_path, number, midway):
    demo = command("workers.demo", "--out", str(tmp_path))
    demo.wait_until(lambda: demo.started() >= SERVICES, "everything started")
    if midway:
        demo.wait_until(lambda: "200/200" in demo.output, "the first burst ended", timeout=150)
    demo.signal_group(number)  # As a terminal does.
    assert demo.popen.wait(60) == 128 + number
    demo.assert_nothing_is_left()


def test_a_service_that_dies_is_named_and_the_rest_are_ended(command, tmp_path):
    demo = command("workers.demo", "--out", str(tmp_path))
    demo.wait_until(lambda: demo.started() >= SERVICES, "everything started")
    os.kill(max(demo.groups), signal.SIGKILL)
    assert demo.popen.wait(60) == 1
    assert re.search(r"Error: \w+ has stopped", demo.output)
    demo.assert_nothing_is_left()
