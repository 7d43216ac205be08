"""What users could see of a run. The checks read nothing else."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tests.promises.scenarios import Control, Message, describe


class Event(NamedTuple):
    """`what` is the name of the method of `Model` that takes it."""

    time: float
    what: str
    subject: object
    detail: object = None

    def __str__(self):
        subject = self.subject
        if isinstance(subject, Message):
            subject = describe(subject) if self.what in ("arrives", "asks") else subject.id
        elif isinstance(subject, Control):
            subject = describe(subject)
        detail = describe(self.detail) if self.what == "joins" else self.detail or ""
        return f"{self.time:9.3f}  {self.what:<10} {subject} {detail}".rstrip()


@dataclass
class History:
    events: list = field(default_factory=list)
    end: float = 0
    damage: list = field(default_factory=list)  # What the store's own check found at the end.
