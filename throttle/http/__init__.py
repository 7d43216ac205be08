"""Adapters through which each HTTP request spends rules. Neither library is a dependency."""

from typing import TYPE_CHECKING, Any

from throttle.http.httpx_transport import HttpxTransport

__all__ = ["HttpxTransport", "RequestsAdapter"]

if TYPE_CHECKING:
    from throttle.http.requests_adapter import RequestsAdapter
else:

    def __getattr__(name: str) -> Any:
        """Import `requests` only for those who have it."""
        if name != "RequestsAdapter":
            raise AttributeError(f"module 'throttle.http' has no attribute {name!r}")
        from throttle.http.requests_adapter import RequestsAdapter

        return RequestsAdapter
