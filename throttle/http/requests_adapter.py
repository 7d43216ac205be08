"""`RequestsAdapter`."""

from __future__ import annotations

from functools import partial
from typing import Any

from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter
from requests.exceptions import UnrewindableBodyError
from requests.utils import rewind_body

from throttle.http.sending import Follow, Sender
from throttle.rules.kinds import Rule
from throttle.rules.quantities import Duration


class RequestsAdapter(HTTPAdapter):
    """Mount it on a `requests.Session`, and each request spends the rules.

    It does so as `spend` where the running job has them, and else as `acquire`, waiting for up to
    `timeout`. A 429 pauses them, and the request is sent again up to `retries` times.
    """

    def __init__(
        self,
        *rules: Rule,
        app: Any = None,
        timeout: Duration | None = "10s",
        retries: int = 3,
        follow: Follow = True,
    ) -> None:
        super().__init__()
        self._sender = Sender(rules, app, timeout, retries, follow)

    def send(self, request: PreparedRequest, *args: Any, **kwargs: Any) -> Response:
        reply: Response = self._sender.send(
            str(request.method),
            str(request.url),
            partial(super().send, request, *args, **kwargs),
            partial(_rewind, request),
            lambda reply: (reply.raw, "release_conn"),
        )
        return reply


def _rewind(request: PreparedRequest) -> bool:
    if request.body is None or isinstance(request.body, bytes | str):
        return True
    try:
        rewind_body(request)
    except UnrewindableBodyError:
        return False
    return True
