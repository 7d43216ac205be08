"""`Batch`: how many jobs start as one call."""

from __future__ import annotations

from dataclasses import dataclass
from inspect import Signature

from throttle.errors import InvalidRule
from throttle.rules.quantities import Duration, parse_count, parse_duration, show
from throttle.rules.selectors import Values

LARGEST = 1000
HEADER = "throttle_batch"  # On a retry: the most jobs that its next batch may have.


@dataclass(frozen=True, init=False)
class Batch:
    """Start up to `size` jobs of one line as one call, which gets a list for each parameter.

    A batch starts once its rules allow, and it is full or its oldest job has waited `within`.
    """

    size: int
    within: float  # Seconds.

    def __init__(self, size: int | str, *, within: Duration = 0) -> None:
        vars(self).update(
            size=int(parse_count(size, "size", whole=True)), within=parse_duration(within, "within")
        )
        if self.size > LARGEST:
            raise InvalidRule(f"A Batch has at most {LARGEST:,} jobs, not {self.size:,}.")


def to_batch(value: object) -> Batch | None:
    if value is None or isinstance(value, Batch):
        return value
    raise InvalidRule(f"batch={show(value)} is not a Batch. Write batch=Batch(100).")


def check_parameters(signature: Signature, owner: str) -> None:
    for each in signature.parameters.values():
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            raise InvalidRule(
                f"{owner} has a Batch, which gives each parameter a list of the jobs' values, so "
                f"it cannot take {each}. Name its parameters."
            )


def size_of_retry(headers: Values) -> int | None:
    """Return the most jobs that may be in a batch with this one, if it is a retry that says so."""
    size = headers.get(HEADER)
    return size if headers.get("retries") and type(size) is int and 0 < size < LARGEST else None
