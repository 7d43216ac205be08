"""A mail service, a language model and a receiver of webhooks, with a record of every call."""

from __future__ import annotations

import math
import threading
import time
import zlib
from collections import defaultdict, deque
from typing import NamedTuple

from workers.downstream.capacity import Account, Tank

MAIL_RATE, MAIL_BURST = 25, 50
HOOK_RATE, HOOK_BURST = 80, 5
REQUESTS_A_MINUTE, TOKENS_A_MINUTE = 300, 30_000


class Call(NamedTuple):
    at: float  # Unix time.
    subject: str  # The address, the prompt or the event.
    retry_after: int | None  # 0 if the call was accepted, and None if a refusal gave no time.
    items: int = 1  # How many addresses it had.


class Overloaded(Exception):
    def __init__(self, retry_after: int | None) -> None:
        self.retry_after = retry_after


class Services:
    def __init__(self, mail_rate: float = MAIL_RATE, mail_burst: int = MAIL_BURST) -> None:
        self._lock = threading.Lock()
        self._calls: dict[str, deque[Call]] = defaultdict(lambda: deque(maxlen=100_000))
        self._mail: dict[str, Account] = defaultdict(
            lambda: Account(calls=Tank(mail_rate, mail_burst))
        )
        self._hooks = Tank(HOOK_RATE, HOOK_BURST)
        self._model: dict[str, Account] = defaultdict(
            lambda: Account(
                calls=Tank(REQUESTS_A_MINUTE / 60, 10),
                tokens=Tank(TOKENS_A_MINUTE / 60, TOKENS_A_MINUTE),
            )
        )

    def mail(self, account: str, to: str | list[str]) -> object:
        """A call to many addresses counts as one."""
        addresses = [to] if isinstance(to, str) else to
        self._admit(self._mail, account, ", ".join(addresses), len(addresses), calls=1)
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

    def hook(self, event: str) -> object:
        """It refuses only the calls that it has no room for, and never says how long to wait."""
        with self._lock:
            now = time.time()
            has_room = self._hooks.time_until_room(1, now) <= 0
            self._hooks.add(has_room, now)
            self._calls["hooks"].append(Call(now, event, 0 if has_room else None))
        if not has_room:
            raise Overloaded(None)
        return {"received": event}

    def capacity(self, rate: float) -> object:
        """Change how many webhooks a second it takes."""
        if not 0 < rate < math.inf:
            raise ValueError("rate must be a number above 0")
        with self._lock:
            self._hooks.add(0, time.time())
            self._hooks.per_second = rate
        return {"rate": rate}

    def calls(self, account: str) -> list[Call]:
        with self._lock:
            return list(self._calls.get(account, []))

    def _admit(
        self, service: dict[str, Account], name: str, subject: str, items: int = 1, **use: float
    ) -> None:
        with self._lock:
            now = time.time()
            wait = service[name].admit(now, **use)
            self._calls[name].append(Call(now, subject, wait, items))
        if wait:
            raise Overloaded(wait)
