"""Keeps open connections logged in when a streaming credential provider renews its token.

redis-py would do that, but a provider keeps only the last callback that it is given, and Sentinel's
clients give it none. So redis-py sees a plain provider, and one callback here serves every client.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import redis

logger = logging.getLogger("throttle")

ASK_EVERY = 60.0
_logins: WeakSet[Login] = WeakSet()


class Login(redis.CredentialProvider):
    """One client's use of a streaming provider."""

    def __init__(self, provider: Any) -> None:
        self.provider = provider
        self.renewed: tuple[Any, ...] = ()  # The latest credentials, once they have changed.
        self.on_renewal: Callable[[], None] = lambda: None
        self._sent: WeakKeyDictionary[Any, tuple[Any, ...]] = WeakKeyDictionary()
        self._ask_at = time.monotonic() + ASK_EVERY
        _logins.add(self)
        provider.on_next(partial(_announce, provider))
        provider.on_error(_report)

    def get_credentials(self) -> Any:
        return self.provider.get_credentials()

    def learn(self, credentials: Iterable[Any]) -> None:
        if (renewed := tuple(filter(None, credentials))) != self.renewed:
            self.renewed = renewed
            self.on_renewal()

    def renew(self, connection: Any) -> None:
        """Log in again, if the token has been renewed since this connection was last used."""
        if time.monotonic() >= self._ask_at:  # After a fork, the provider's thread is gone.
            self._ask_at = time.monotonic() + ASK_EVERY
            try:
                self.learn(self.get_credentials())
            except Exception as error:  # The present token may last until it works again.
                _report(error)
        if (renewed := self.renewed) != self._sent.get(connection, ()):
            self._sent[connection] = renewed
            connection.send_command("AUTH", *renewed)
            connection.read_response()


def _announce(provider: Any, token: Any) -> None:
    for login in list(_logins):
        if login.provider is provider:
            login.learn((token.try_get("oid"), token.get_value()))


def _report(error: Exception) -> None:
    logger.warning("The store's credential_provider gave no new token: %s", type(error).__name__)
