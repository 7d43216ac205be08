"""A private stand-in for Amazon SQS: a moto server on the loopback interface."""

from __future__ import annotations

import sys
from pathlib import Path

from harness.processes import Process, free_port, is_listening


class SQS:
    def __init__(self, folder: Path) -> None:
        self.port = free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.url = f"sqs://dummy:dummy@127.0.0.1:{self.port}"
        # With these, boto3 reads no real credentials and calls no other host.
        self.env = {
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(folder / "config"),
            "AWS_SHARED_CREDENTIALS_FILE": str(folder / "credentials"),
            "no_proxy": "127.0.0.1",
        }
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.port)]
        self._server = Process(command, folder / "moto.log", self.env)
        try:
            self._server.wait_until(lambda: is_listening(self.port), "moto listened")
        except BaseException:
            self._server.kill()
            raise

    def __enter__(self) -> SQS:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.kill()
