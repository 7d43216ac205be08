"""Calls the downstream. Your app has `requests`, `httpx` or a vendor's SDK here."""

import json
import os
from contextlib import closing
from http.client import HTTPConnection
from typing import Any


class TooManyRequests(Exception):
    """The downstream answered 429."""

    def __init__(self, retry_after: str | None) -> None:
        super().__init__(retry_after)
        self.retry_after = retry_after


def post(path: str, **fields: object) -> Any:
    address = os.environ.get("DOWNSTREAM_ADDRESS", "127.0.0.1:8429")
    with closing(HTTPConnection(address, timeout=30)) as connection:
        connection.request("POST", path, json.dumps(fields).encode())
        reply = connection.getresponse()
        body = reply.read().decode()
    if reply.status == 429:
        raise TooManyRequests(reply.getheader("Retry-After"))
    if reply.status != 200:
        raise RuntimeError(f"{path} answered {reply.status}: {body}")
    return json.loads(body)
