"""`HttpxTransport`. It imports no library, since it serves both `httpx` and its fork `httpx2`."""

from __future__ import annotations

import sys
from functools import partial
from typing import TYPE_CHECKING, Any

from throttle.http.sending import Follow, Sender
from throttle.rules.kinds import Rule
from throttle.rules.quantities import Duration

if TYPE_CHECKING:
    Transport = Any  # So that either library's clients take it.
else:
    Transport = object


class HttpxTransport(Transport):  # type: ignore[misc]
    """Give it to a `Client` or an `AsyncClient` as `transport=`, and each request spends the rules.

    It does so as `RequestsAdapter` does, and then sends through `transport`, which is by default
    the library's own.
    """

    def __init__(
        self,
        *rules: Rule,
        app: Any = None,
        timeout: Duration | None = "10s",
        retries: int = 3,
        follow: Follow = True,
        transport: Any = None,
    ) -> None:
        self._sender = Sender(rules, app, timeout, retries, follow)
        self._sync = self._async = transport

    def handle_request(self, request: Any) -> Any:
        library = _library_of(request)
        self._sync = self._sync or library.HTTPTransport()
        return self._sender.send(
            request.method,
            str(request.url),
            partial(self._sync.handle_request, request),
            lambda: isinstance(request.stream, library.ByteStream),
            lambda reply: None if reply.is_closed else (reply, "close"),
        )

    async def handle_async_request(self, request: Any) -> Any:
        library = _library_of(request)
        self._async = self._async or library.AsyncHTTPTransport()
        return await self._sender.send_async(
            request.method,
            str(request.url),
            partial(self._async.handle_async_request, request),
            isinstance(request.stream, library.ByteStream),
        )

    def close(self) -> None:
        if self._sync:
            self._sync.close()

    async def aclose(self) -> None:
        if self._async:
            await self._async.aclose()

    def __enter__(self) -> HttpxTransport:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> HttpxTransport:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _library_of(request: Any) -> Any:
    base = next(each for each in type(request).__mro__ if each.__module__.startswith("httpx"))
    return sys.modules[base.__module__.partition(".")[0]]
