"""A batch in the pool: the one call of its body, and each job's share of what came of that.

Celery traces the jobs one after the other. The first one's call of the task's function calls the
body for all of them. Each later one only returns its own item, or raises what the body raised.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, cached_property, wraps
from inspect import BoundArguments, Signature
from types import TracebackType
from typing import Any, NamedTuple

from celery import Task
from celery.exceptions import Retry

from throttle.errors import InvalidJob, InvalidRule
from throttle.rules.batch import HEADER
from throttle.rules.declarations import ATTRIBUTE, Declaration
from throttle.rules.hiding import hides_arguments, with_hidden_arguments

Arguments = tuple[Sequence[Any], Mapping[str, Any], Mapping[str, Any]]  # The last is headers.


class RetryCall(NamedTuple):
    """A call of `self.retry` in a body, and what it raised or returned."""

    options: dict[str, Any]
    result: BaseException


class RunningBatch:
    """`arguments` has those of each job, or None for one that is to have no part in the call."""

    def __init__(self, task: Any, arguments: Sequence[Arguments | None]) -> None:
        self.task = task
        self.is_in_body = self.has_called = False
        self.error: BaseException | None = None  # What the body raised.
        self.retry_call: RetryCall | None = None
        self.size = 0  # Of the call.
        self.arguments = list(arguments)
        self._index = -1  # Of the job that is being traced, until it has had its answer.
        self._items: dict[int, Any] = {}
        self._traceback: TracebackType | None = None

    @cached_property
    def has_hidden_arguments(self) -> bool:
        return any(hides_arguments(headers) for _, _, headers in filter(None, self.arguments))

    @contextmanager
    def tracing(self) -> Iterator[None]:
        _watch(self.task)
        token = _running.set(self)
        try:
            yield
        finally:
            _running.reset(token)

    def turn_to(self, index: int) -> None:
        self._index = index

    def turn_away(self) -> None:
        """Until its next turn, a call of the task's function is no job's own."""
        self._index = -1

    def leave_out(self, index: int) -> None:
        self.arguments[index] = None

    @property
    def has_unclaimed_item(self) -> bool:
        return self._index in self._items

    def owes(self, declaration: Declaration) -> bool:
        """Whether a call of this throttled function is the first of the job that is traced."""
        is_own = getattr(self.task.run, ATTRIBUTE, None) is declaration
        return is_own and self._index >= 0 and self.arguments[self._index] is not None

    def answer(self, function: Callable[..., Any], call: BoundArguments) -> Any:
        """Return the item of the job that is traced, whose own call this is."""
        index, self._index = self._index, -1
        if not self.has_called:
            self._call(function, call, index)
        elif self.retry_call:
            raise self.task.retry(**self.retry_call.options)
        if self.error:
            raise self.error.with_traceback(self._traceback)  # Or each job would lengthen it.
        return _returned(self._items[index])

    def _call(self, function: Callable[..., Any], first: BoundArguments, index: int) -> None:
        calls = self._calls(first, index)
        self.size, self.has_called, self.is_in_body = len(calls), True, True
        try:
            items = _call_with_lists(function, list(calls.values()))
            self._items = dict(zip(calls, items, strict=True))
        except BaseException as error:  # `answer` raises it again.
            self.error, self._traceback = error, error.__traceback__
        finally:
            self.is_in_body = False
        if self.retry_call and isinstance(self.retry_call.result, Retry):
            self.error = self.retry_call.result  # The first job has been sent again.
        elif self.retry_call and self.retry_call.result is not self.error:
            self.retry_call = None  # The first job had no retries left, and the body went on.

    def _calls(self, first: BoundArguments, start: int) -> dict[int, BoundArguments]:
        """Return the calls of the jobs from `start` on. One that is not valid fails by itself."""
        calls, own = {}, [first.args[0]] if _is_bound(first) else []
        for index, arguments in enumerate(self.arguments[start:], start):
            try:
                if arguments:
                    calls[index] = _bind(first.signature, [*own, *arguments[0]], arguments[1])
            except TypeError:
                continue
        sent = calls[start].arguments if start in calls else {}
        if any(name not in sent or sent[name] is not x for name, x in first.arguments.items()):
            raise InvalidRule(
                f"Something above @throttled changes the arguments of {self.task.name}, and would "
                "do so for only one job of a batch. Put it below @throttled, where it gets lists."
            )
        return calls


_running: ContextVar[RunningBatch | None] = ContextVar("throttle_batch", default=None)


def arguments_in_batch() -> list[Arguments]:
    """Return those of each job of the running batch, if there is one."""
    batch = _running.get()
    return [each for each in batch.arguments if each] if batch else []


def has_unclaimed_item() -> bool:
    """Whether a batch's body has done the traced job's work, before that job has called it."""
    batch = _running.get()
    return bool(batch and batch.has_unclaimed_item)


def hidden_with_batch(headers: Mapping[str, Any]) -> Mapping[str, Any]:
    """A body has the arguments of its whole batch, so one job that hides them does so for all."""
    batch = _running.get()
    return with_hidden_arguments(headers) if batch and batch.has_hidden_arguments else headers


def in_batches(function: Callable[..., Any], declaration: Declaration) -> Callable[..., Any]:
    """Return a function of one job's arguments, given one of lists. Alone, it is a batch of one."""

    def for_one_job(*args: Any, **kwargs: Any) -> Any:
        call, batch = _bind(declaration.signature, args, kwargs), _running.get()
        if batch and batch.owes(declaration):
            return batch.answer(function, call)
        return _returned(_call_with_lists(function, [call])[0])

    return for_one_job


def _bind(signature: Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> BoundArguments:
    call = signature.bind(*args, **kwargs)
    call.apply_defaults()
    return call


def _is_bound(call: BoundArguments) -> bool:
    return bool(call.args) and isinstance(call.args[0], Task)


def _call_with_lists(function: Callable[..., Any], calls: list[BoundArguments]) -> list[Any]:
    """Return an item for each call."""
    first = calls[0]
    lists = first.signature.bind_partial()
    for place, name in enumerate(first.arguments):
        is_task = place == 0 and _is_bound(first)
        lists.arguments[name] = first.args[0] if is_task else [x.arguments[name] for x in calls]
    result = function(*lists.args, **lists.kwargs)
    if result is None:
        return [None] * len(calls)
    is_list = isinstance(result, Iterable) and not isinstance(result, str | bytes | Mapping | Set)
    items = list(result) if is_list else []
    if len(items) != len(calls):
        given = f"a list of {len(items)}" if is_list else f"a {type(result).__name__}"
        raise InvalidJob(
            f"{function.__name__} returned {given} for a batch of {len(calls)}. Return a list with "
            "one item for each job, in their order, or None."
        )
    return items


def _returned(item: Any) -> Any:
    if isinstance(item, Exception):
        raise item
    return item


@cache
def _watch(task: Any) -> None:
    """In a body, the task's methods know only of the first job. Let them speak for the batch."""
    retry, replace = task.retry, task.replace

    def in_body() -> RunningBatch | None:
        batch = _running.get()
        is_own = batch and batch.task is task and batch.is_in_body and not task.request.is_eager
        return batch if is_own and not task.request.called_directly else None

    @wraps(retry)
    def retry_all(args: Any = None, kwargs: Any = None, *others: Any, **options: Any) -> Any:
        if not (batch := in_body()):
            return retry(args, kwargs, *others, **options)
        if args is not None or kwargs is not None or others:
            raise InvalidRule(
                "In a batch, each job is retried with its own arguments. Call self.retry() "
                "without args= and kwargs=, and give its options by name."
            )
        try:
            result = retry(**options)
        except Exception as error:
            batch.retry_call = RetryCall(options, error)
            raise
        batch.retry_call = RetryCall(options, result)
        return result

    @wraps(replace)
    def replace_none(*args: Any, **kwargs: Any) -> Any:
        if in_body():
            raise InvalidRule("self.replace() cannot stand for a batch. Give each job a chain.")
        return replace(*args, **kwargs)

    task.retry, task.replace = retry_all, replace_none


def halve_retry(headers: dict[str, Any]) -> None:
    """Mark the retry of a job whose batch has failed, so that a bad job ends up alone."""
    batch = _running.get()
    if batch and (batch.is_in_body or batch.error):
        headers[HEADER] = max(1, batch.size // 2)
