"""What the adapters share: spend, send, follow the reply, and after a refusal do so again."""

from __future__ import annotations

import asyncio
import time
import weakref
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from celery import _state, current_task

from throttle.client.acquirer import caller_demands
from throttle.client.direct_calls import callers_of, current_site
from throttle.client.spending import Holder, Spend, callers_for, holder_of
from throttle.errors import InvalidJob, InvalidRule
from throttle.jobs.runtime import count_calls
from throttle.rules.declarations import throttled_task
from throttle.rules.demands import Demand, pool_of, with_key
from throttle.rules.headers import find_quotas
from throttle.rules.keys import to_key
from throttle.rules.kinds import Concurrency, Rule, spec_of
from throttle.rules.permits import current_permits, tell_listeners
from throttle.rules.quantities import Duration, parse_count, parse_timeout, show
from throttle.rules.retry_after import RetryAfter
from throttle.rules.task_options import check_count, check_shards
from throttle.settings import is_enabled

Follow = bool | Mapping[Any, str | None]  # By rule or by its name: the quota that it follows.
Reply = Any  # Either library's. Each has `status_code`, `headers` and `close`.
Tell = Callable[[], None] | None  # What the store must be told, if anything.


class Sender:
    """Safe across threads, forks and event loops."""

    def __init__(
        self,
        rules: Sequence[Rule],
        app: Any,
        timeout: Duration | None,
        retries: int,
        follow: Follow,
    ) -> None:
        check_count(rules)
        for rule in rules:
            if not isinstance(rule, Rule):
                raise InvalidRule(
                    f"An adapter takes rule objects, which {show(rule)} is not. "
                    'Write LeakyBucket("5/s", name="api"), or import the rule that the tasks use.'
                )
        check_shards(rules)
        if app is not None and not hasattr(app, "conf"):
            raise InvalidRule(f"app= takes the Celery app, not a {type(app).__name__}.")
        self._rules = rules
        self._app = app
        self._app_when_made = _state._tls.current_app
        self._timeout = parse_timeout(timeout)
        self._retries = int(parse_count(retries, "retries", whole=True, zero=True))
        self._quotas = _read_follow(follow, rules)
        self._expects_quotas = follow is not True

    def send(
        self,
        method: str,
        url: str,
        send: Callable[[], Reply],
        rewind: Callable[[], bool],
        closer: Callable[[Reply], tuple[Any, str] | None],
    ) -> Reply:
        """`rewind` says whether the body can be sent again. `closer` names the method that is
        called once a reply has been read, unless it has been already.
        """
        retries = self._retries
        while spend := self._spend(method, url):
            spend.take()
            try:
                reply = send()
            except BaseException as error:
                spend.conclude(error)
                raise
            if refusal := self._hear(spend, reply):
                spend.conclude(refusal)
                if (retries := retries - 1) >= 0 and rewind():
                    reply.close()
                    spend.leave_key(refusal)
                    continue
            elif spend.must_be_given_back and (place := closer(reply)):
                _answer_on_close(spend, *place)
            elif tell := spend.answered():
                tell()
            return reply
        self._follow(None, reply := send())
        return reply

    async def send_async(
        self, method: str, url: str, send: Callable[[], Awaitable[Reply]], can_repeat: bool
    ) -> Reply:
        retries = self._retries if can_repeat else 0
        while spend := self._spend(method, url):
            await spend.take_async()
            try:
                reply = await send()
            except BaseException as error:
                await _in_thread(spend.conclusion(error))
                raise
            if refusal := self._hear(spend, reply):
                await _in_thread(spend.conclusion(refusal))
                if (retries := retries - 1) >= 0:
                    await reply.aclose()
                    await _in_thread(partial(spend.leave_key, refusal))
                    continue
            elif spend.must_be_given_back and not reply.is_closed:
                _answer_on_aclose(spend, reply)
            else:
                await _in_thread(spend.answered())
            return reply
        self._follow(None, reply := await send())
        return reply

    def _spend(self, method: str, url: str) -> Spend | None:
        """Return a request's permits, yet to be taken, or None if nothing limits it here."""
        held: dict[Rule, Holder] = {}
        others = []
        for rule in self._rules:
            holder = holder_of(rule)
            if not (holder or _is_of_eager_task(rule)):
                others.append(rule)
            elif not isinstance(rule, Concurrency):  # Its holder's permit is for all its calls.
                tell_listeners("spend", rule, None)
                held |= {rule: holder} if holder else {}
        demands = []
        if others and is_enabled(self._find_app()):
            for demand in _demands_of_request(others, method, url):
                if not tell_listeners("acquire", demand.rule, demand.cost):
                    demands.append(demand)
        if pool := pool_of(demands):  # The request has been made for this key.
            demands = with_key(demands, to_key(pool.chosen))
        if not (held or demands):
            return None
        callers = callers_for(next(iter(held.values()))) if held else callers_of(self._find_app())
        return Spend(callers, held, demands, None, self._timeout)

    def _find_app(self) -> Any:
        """Celery's current app is a thread's own, and a web server's threads have none."""
        site = current_site()
        likely = self._app, site and site.app, _state._tls.current_app, self._app_when_made
        return next((each for each in likely if each is not None), None) or _state.get_current_app()

    def _hear(self, spend: Spend, reply: Reply) -> RetryAfter | None:
        """Follow a reply, and return its refusal if it is one."""
        self._follow(spend, reply)
        if reply.status_code not in (429, 503):
            return None
        refusal = RetryAfter(reply.headers)
        if reply.status_code == 503 and refusal.delay is None:
            return None
        count_calls(-1)  # It did nothing, so its job may repeat it.
        return refusal

    def _follow(self, spend: Spend | None, reply: Reply) -> None:
        if self._expects_quotas or _has_quota(reply.headers):
            with _innermost(spend):
                for rule, quota in self._quotas:
                    rule.follow(reply.headers, quota=quota)


def _read_follow(follow: object, rules: Sequence[Rule]) -> list[tuple[Rule, str | None]]:
    rates = [rule for rule in rules if not isinstance(rule, Concurrency)]
    if isinstance(follow, bool):
        return [(rule, None) for rule in rates if follow and not spec_of(rule).has_cost]
    if not isinstance(follow, Mapping):
        raise InvalidRule(
            f"follow={show(follow)} must be True, False or a mapping from rule to quota, as in "
            '{tokens: "tokens"}.'
        )
    found = []
    for target, quota in follow.items():
        named = [rule for rule in rates if target is not None and target in (rule, rule.name)]
        if not named:
            raise InvalidRule(f"follow= names {show(target)}, which is none of its rate rules.")
        if not isinstance(quota, str | None):
            raise InvalidRule(f'follow= takes a quota\'s name such as "tokens", not {show(quota)}.')
        found.append((named[0], quota))
    return found


def _is_of_eager_task(rule: Rule) -> bool:
    """Outside a worker, a task's own rules do not limit it."""
    task = throttled_task(current_task) if current_task and not current_site() else None
    return bool(task and any(rule == own or rule.name == name for name, own in task.rules))


def _demands_of_request(rules: Sequence[Rule], method: str, url: str) -> list[Demand]:
    try:
        return caller_demands(rules, _arguments(method, url), {}, None)
    except InvalidJob as error:
        raise InvalidJob(
            f"{error} No running job or acquire block has that rule here, so an adapter's "
            "selectors see only url, host and method. Add the rule to the task, or make the "
            "request in an acquire block. A thread that a job starts needs a copy of its context."
        ) from error


def _arguments(method: str, url: str) -> dict[str, str]:
    """What selectors see. A key may be shown, so the URL loses any password."""
    parts = urlsplit(url)
    bare = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    return {"url": bare, "host": parts.hostname or "", "method": method}


def _has_quota(headers: object) -> bool:
    try:
        return bool(find_quotas(headers, None, time.time()))
    except ValueError:
        return False


@contextmanager
def _innermost(spend: Spend | None) -> Iterator[None]:
    token = current_permits.set((spend,) if spend else ())
    try:
        yield
    finally:
        current_permits.reset(token)


async def _in_thread(tell: Tell) -> None:
    if tell:
        await asyncio.shield(asyncio.to_thread(tell))


def _answer_on_close(spend: Spend, owner: Any, method: str) -> None:
    """A Concurrency permit is in use for as long as the reply's body is being read."""
    theirs = getattr(owner, method)

    def close() -> None:
        try:
            theirs()
        finally:
            spend.conclude(None)

    setattr(owner, method, close)
    weakref.finalize(owner, spend.abandon)


def _answer_on_aclose(spend: Spend, reply: Reply) -> None:
    theirs = reply.aclose

    async def aclose() -> None:
        try:
            await theirs()
        finally:
            await _in_thread(spend.conclusion(None))

    reply.aclose = aclose
    weakref.finalize(reply, spend.abandon)
