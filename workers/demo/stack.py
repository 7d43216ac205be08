"""A private Redis, the downstream and workers, which all end together."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.processes import Process, free_port, wait_for
from harness.redis_server import RedisServer
from workers.downstream.services import Call

ROOT = Path(__file__).parents[2]
CELERY = ("celery", "-A", "workers.app")


class Stack(ExitStack):
    """Use it in a `with`. Every wait calls `checkpoint`, which may raise to end it early."""

    def __init__(self, checkpoint: Callable[[], None] = lambda: None) -> None:
        super().__init__()
        self._checkpoint = checkpoint
        self.services: dict[str, Process] = {}

    def start(self, *downstream_options: str, workers: int = 3, events: bool = False) -> None:
        self._folder = Path(self.enter_context(TemporaryDirectory(prefix="throttle-example-")))
        redis = self.enter_context(RedisServer(self._folder / "redis"))
        self.services["redis"] = redis.process
        port = free_port()
        self._downstream = f"127.0.0.1:{port}"
        self.env = {
            "DOWNSTREAM_ADDRESS": self._downstream,
            # Celery obeys all of these, and the user's own may point at a real broker.
            "CELERY_BROKER_URL": redis.url,
            "CELERY_BROKER_READ_URL": redis.url,
            "CELERY_BROKER_WRITE_URL": redis.url,
            "CELERY_RESULT_BACKEND": "",
            "CELERY_CONFIG_MODULE": "",
        }
        place = ["--host=127.0.0.1", f"--port={port}"]
        self.serve("downstream", "workers.downstream", *place, *downstream_options)
        options = ["--concurrency=2", "--loglevel=info", "--without-mingle", "--without-gossip"]
        options.append("--task-events" if events else "--without-heartbeat")
        names = [f"worker{number + 1}" for number in range(workers)]
        for name in names:
            self.serve(name, *CELERY, "worker", f"--hostname={name}@example", *options)
        self.wait_for_line("downstream", "Listening on")
        for name in names:
            self.wait_for_line(name, f"{name}@example ready.")

    def serve(self, name: str, module: str, *arguments: str, **env: str) -> None:
        """Start `python -m module`, which should run until the end."""
        command = [sys.executable, "-m", module, *arguments]
        process = Process(command, self._folder / f"{name}.log", {**self.env, **env}, ROOT)
        self.callback(process.kill)
        self.services[name] = process

    def check(self) -> None:
        self._checkpoint()
        for name, process in self.services.items():
            if process.popen.poll() is not None:
                raise RuntimeError(f"{name} has stopped:\n{process.output[-4000:]}")

    def wait(self, condition: Callable[[], object], what: str) -> None:
        def checked() -> object:
            self.check()
            return condition()

        wait_for(checked, what, timeout=120)

    def wait_for_line(self, name: str, text: str) -> None:
        self.wait(lambda: text in self.services[name].output, f"{name} to start")

    def calls(self, account: str) -> list[Call]:
        """Return the downstream's own record."""
        with closing(HTTPConnection(self._downstream, timeout=30)) as connection:
            connection.request("GET", f"/calls/{account}")
            return [Call(**call) for call in json.load(connection.getresponse())]
