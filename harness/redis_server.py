"""A private Redis or Valkey."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from harness.processes import Process, free_port


def find_server() -> str:
    """Return REDIS_SERVER if that is set, or else the server on PATH."""
    found = os.environ.get("REDIS_SERVER") or shutil.which("redis-server")
    found = found or shutil.which("valkey-server")
    if not found:
        raise RuntimeError("Neither redis-server nor valkey-server is on PATH. Run `make redis`.")
    return found


class RedisServer:
    """It keeps its port and its files across `kill` and `start`. `options` are the server's own."""

    def __init__(self, folder: Path, *options: str, config: str = "") -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis("127.0.0.1", self.port, retry=Retry(NoBackoff(), 0))
        self._options = options
        (folder / "redis.conf").write_text(config)
        self.start()

    def start(self) -> None:
        place = ["--bind", "127.0.0.1", "--port", str(self.port), "--dir", str(self.folder)]
        command = [find_server(), str(self.folder / "redis.conf"), *place, "--save", ""]
        self.process = Process([*command, *self._options], self.folder / "redis.log")
        try:
            self.process.wait_until(self._answers, "Redis answered")
        except BaseException:
            self.kill()
            raise

    def _answers(self) -> bool:
        try:
            return bool(self.client.ping())
        except redis.AuthenticationError:
            return True
        except redis.ConnectionError:
            return False

    def kill(self) -> None:
        self.client.close()
        self.process.kill()

    def __enter__(self) -> RedisServer:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
