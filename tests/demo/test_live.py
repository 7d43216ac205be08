import signal
import socket

from harness.processes import free_port
from tests.demo.flower_checks import assert_jobs_flow_and_controls_work, eventually


def test_bursts_repeat_under_flower_until_ctrl_c(command):
    port = free_port()
    live = command("workers.demo.live", f"--port={port}", "--every=10")
    address = f"http://127.0.0.1:{port}"
    live.wait_until(lambda: f"{address}/throttles" in live.output, "Flower was up", timeout=150)
    assert live.started() == 7  # Redis, the downstream, three workers, Flower and the producer.
    [log] = live.scratch.glob("throttle-example-*/flower.log")
    eventually(lambda: f"Visit me at {address}" in log.read_text(), "Flower's own address")

    assert_jobs_flow_and_controls_work(port)
    sent = log.with_name("producer.log")
    eventually(lambda: sent.read_text().count("send_evenly") >= 2, "another burst")

    live.signal_group(signal.SIGINT)
    assert live.popen.wait(60) == 130
    live.assert_nothing_is_left()


def test_a_busy_port_is_named_with_the_fix(command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        live = command("workers.demo.live", FLOWER_PORT=str(port))
        assert live.popen.wait(60) == 1
    assert live.output.startswith(f"Error: Port {port} is not free")
    assert "FLOWER_PORT" in live.output
