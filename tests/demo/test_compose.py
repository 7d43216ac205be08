"""Each service's own command, outside a container, on what the Dockerfile copies."""

import shlex
import shutil
import sys
from contextlib import ExitStack

import yaml

from harness.processes import Process, free_port, is_listening
from harness.redis_server import RedisServer
from tests.demo.flower_checks import assert_jobs_flow_and_controls_work
from workers.demo.stack import ROOT

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def test_only_flower_is_published_and_only_on_loopback():
    published = {name: each["ports"] for name, each in SERVICES.items() if "ports" in each}
    inside = SERVICES["flower"]["environment"]["FLOWER_PORT"]
    assert published == {"flower": [f"127.0.0.1:${{FLOWER_PORT:-5555}}:{inside}"]}


def test_the_services_work_together(tmp_path):
    app = tmp_path / "app"
    shutil.copytree(ROOT / "workers", app / "workers", ignore=shutil.ignore_patterns("demo"))
    program, *options = shlex.split(SERVICES["redis"]["command"])
    assert program == "redis-server"

    with ExitStack() as stack:
        redis = stack.enter_context(RedisServer(tmp_path / "redis", *options))
        info = redis.client.info()
        assert (info["aof_enabled"], info["maxmemory_policy"]) == (1, "noeviction")

        # Only the addresses differ. A value that is not listed here fails the test.
        downstream, flower = free_port(), free_port()
        local = {
            "redis://redis:6379/0": redis.url,
            "downstream:8429": f"127.0.0.1:{downstream}",
            "0.0.0.0": "127.0.0.1",
            8429: str(downstream),
            5555: str(flower),
            "true": "true",
        }
        unset = dict.fromkeys(
            ["CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL", "CELERY_RESULT_BACKEND"], ""
        )

        def up(name):
            service = SERVICES[name]
            env = {key: local[value] for key, value in service["environment"].items()}
            words = shlex.split(service["command"].removeprefix("python -m "))
            command = [sys.executable, "-m", *words]
            process = Process(command, tmp_path / f"{name}.log", {**unset, **env}, app)
            stack.callback(lambda: print(f"--- {name}\n{process.output[-3000:]}"))
            stack.callback(process.kill)
            return process

        assert set(SERVICES) == {"redis", "downstream", "worker", "flower", "producer"}
        up("downstream").wait_until(lambda: is_listening(downstream), "it listened")
        worker = up("worker")
        up("flower").wait_until(lambda: is_listening(flower), "it listened")
        up("producer")
        assert_jobs_flow_and_controls_work(flower)
        assert worker.stop() == 0  # As `docker compose stop` does.
