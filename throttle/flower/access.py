"""Who may use the API and the controls, and how they are refused."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlparse

from flower.api import BaseApiHandler
from tornado.web import HTTPError, authenticated

from throttle.errors import ThrottleError
from throttle.flower.handler import Handler, status_of
from throttle.formatting import printable


def refusal(status: int, message: str) -> HTTPError:
    return HTTPError(status, "%s", printable(message))


class Challenging(BaseApiHandler):  # type: ignore[misc]
    """A browser that logged in at /throttles/rule sends its password to /api only if asked."""

    def write_error(self, status_code: int, **details: Any) -> None:
        if status_code == 401 and self.application.options.basic_auth:
            self.set_header("WWW-Authenticate", 'Basic realm="flower"')
        super().write_error(status_code, **details)


def with_challenge(route: Any) -> Any:
    """Make one of Flower's own API routes ask for the password, which they do not."""
    if isinstance(route, tuple) and issubclass(route[1], BaseApiHandler):
        pattern, handler, *rest = route
        return (pattern, type(handler.__name__, (Challenging, handler), {}), *rest)
    return route


class Api(Handler, Challenging):
    """Answers each of our errors as one line of plain text."""

    def error_text(self, error: ThrottleError) -> str:
        return str(error)

    def log_exception(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if not isinstance(error, ThrottleError):
            super().log_exception(kind, error, traceback)

    def write_error(self, status_code: int, **details: Any) -> None:
        error = details.get("exc_info", (None, None))[1]
        if isinstance(error, ThrottleError):
            self.set_status(status_of(error))
            plain = refusal(status_of(error), self.error_text(error))
            details["exc_info"] = (HTTPError, plain, None)
        super().write_error(status_code, **details)


class SameSite(Api):
    """Takes no POST from another site's page."""

    def check_xsrf_cookie(self) -> None:
        """Flower checks where a request comes from only if it has a login. We always do."""
        site, origin = map(self.request.headers.get, ("Sec-Fetch-Site", "Origin"))
        if site:
            is_foreign = site != "same-origin"
        else:
            is_foreign = origin is not None and urlparse(origin).netloc != self.request.host
        if is_foreign:
            raise refusal(403, "Cross-site request forbidden")
        super().check_xsrf_cookie()


class Steering(SameSite):
    """A POST that changes something."""

    async def steer(self, *parts: str) -> None:
        raise NotImplementedError

    @authenticated
    async def post(self, *parts: str) -> None:
        if self.application.options.read_only:
            raise refusal(403, "Read only mode is enabled")
        await self.steer(*parts)
