"""What the parts of a client share: the app, its settings and its stores."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from throttle.client.targets import Directory
from throttle.errors import InvalidRule
from throttle.settings import Settings, is_enabled, read_settings
from throttle.shards.routing import Router
from throttle.store.connection.script import Store
from throttle.store.stores import Stores


class Connection:
    """It reads the settings on first use, since an app may be configured after it is made."""

    def __init__(self, app: Any) -> None:
        if not hasattr(app, "conf"):
            raise InvalidRule(f"Throttler takes the Celery app, not a {type(app).__name__}.")
        self.app = app
        self._stores: Stores | None = None

    @cached_property
    def settings(self) -> Settings:
        return read_settings(self.app)

    @cached_property
    def store(self) -> Store:
        """The main partition."""
        return self.settings.store()

    @property
    def stores(self) -> Stores:
        main, stores = self.store, self._stores
        if not stores or stores.main is not main:
            stores = self._stores = Stores(main, self.settings.shards)
        return stores

    @cached_property
    def router(self) -> Router:
        return Router(self.stores, self.settings.lease)

    def directory(self) -> Directory:
        """Read afresh which rules, tasks and lanes there are."""
        return Directory(self.app, self.stores)

    def is_enabled(self) -> bool:
        return is_enabled(self.app)
