"""A mail service and a language model, with a record of every call that they get."""

from __future__ import annotations

import threading
import time
import zlib
from collections import defaultdict, deque
from typing import NamedTuple

from workers.downstream.capacity import Account, Tank

MAIL_RATE, MAIL_BURST = 25, 50
REQUESTS_A_MINUTE, TOKENS_A_MINUTE = 300, 30_000


class Call(NamedTuple):
    at: float  # Unix time.
    subject: str  # The address or the prompt.
    retry_after: int  # 0 if the call was accepted.


class Overloaded(Exception):
    def __init__(self, retry_after: int) -> None:
        self.retry_after = retry_after


class Services:
    def __init__(self, mail_rate: float = MAIL_RATE, mail_burst: int = MAIL_BURST) -> None:
        self._lock = threading.Lock()
        self._calls: dict[str, deque[Call]] = defaultdict(lambda: deque(maxlen=100_000))
        self._mail: dict[str, Account] = defaultdict(
            lambda: Account(calls=Tank(mail_rate, mail_burst))
        )
        self._model: dict[str, Account] = defaultdict(
            lambda: Account(
                calls=Tank(REQUESTS_A_MINUTE / 60, 10),
                tokens=Tank(TOKENS_A_MINUTE / 60, TOKENS_A_MINUTE),
            )
        )

    def mail(self, account: str, to: str) -> object:
        self._admit(self._mail, account, to, calls=1)
        time.sleep(0.005)
        return {"delivered": to}

    def complete(self, account: str, prompt: str, max_tokens: int) -> object:
        """Reserve for the longest reply, and bill for the one that is written."""
        read = len(prompt) // 4
        if not 1 <= max_tokens <= TOKENS_A_MINUTE - read:
            raise ValueError(f"max_tokens must be from 1 to {TOKENS_A_MINUTE - read}")
        self._admit(self._model, account, prompt, calls=1, tokens=read + max_tokens)
        written = min(max_tokens, 20 + zlib.crc32(prompt.encode()) % 200)
        time.sleep(written / 1000)
        with self._lock:
            self._model[account].tanks["tokens"].add(written - max_tokens, time.time())
        return {"text": f"A reply of {written} tokens.", "usage": {"total_tokens": read + written}}

    def calls(self, account: str) -> list[Call]:
        with self._lock:
            return list(self._calls.get(account, []))

    def _admit(self, service: dict[str, Account], name: str, subject: str, **use: float) -> None:
        with self._lock:
            now = time.time()
            wait = service[name].admit(now, **use)
            self._calls[name].append(Call(now, subject, wait))
        if wait:
            raise Overloaded(wait)
