from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta

DEFAULT_QUEUE = "default"
MAX_LEVEL = 5
MAX_REVIEWERS = 10
MAX_NAMES = 100
MAX_DEADLINE = timedelta(days=365)


@dataclass(frozen=True)
class Approval:
    """Who must agree before an action runs.

    Args:
        queue: The queue whose reviewers decide. A new name makes an empty queue.
        level: The lowest level in it that may decide, 1 to 5.
        reviewers: How many people must approve, up to 10. One rejection ends it.
        deadline: Up to a year. By default the queue's, which starts as 7 days.
        escalate_to: At the deadline, the request moves once to this queue. Otherwise it expires.
        confirm: Asks the user instead.
        by: Up to 100 members or groups who decide, in place of a queue.
        standing: Whether a standing approval may cover it.
    """

    queue: str = DEFAULT_QUEUE
    level: int = 1
    reviewers: int = 1
    deadline: timedelta | None = None
    escalate_to: str | None = None
    confirm: bool = False
    _: KW_ONLY
    by: Sequence[str | None] | None = None  # None among them is a manager whom the user lacks.
    standing: bool = True

    @property
    def has_queue(self) -> bool:
        return not self.confirm and self.by is None

    def __post_init__(self) -> None:
        if self.by is not None:
            self._check_names(self.by)
        for name in filter(None, [self.queue or " ", self.escalate_to]):
            if not (name.strip() and name.isprintable() and len(name) <= 64):
                raise ValueError("A queue's name is 1 to 64 printable characters.")
        if self.level not in range(1, MAX_LEVEL + 1):
            raise ValueError(f"level must be from 1 to {MAX_LEVEL}.")
        if self.reviewers not in range(1, MAX_REVIEWERS + 1):
            raise ValueError(f"reviewers must be from 1 to {MAX_REVIEWERS}.")
        if self.deadline is not None and not timedelta(0) < self.deadline <= MAX_DEADLINE:
            raise ValueError(f"deadline must be positive and at most {MAX_DEADLINE.days} days.")
        review = (self.queue, self.level, self.reviewers, self.escalate_to)
        if self.confirm and review != (DEFAULT_QUEUE, 1, 1, None):
            raise ValueError("confirm asks the user, so it takes no queue, level or reviewers.")

    def _check_names(self, by: Sequence[str | None]) -> None:
        is_list = isinstance(by, Collection) and not isinstance(by, str)
        if not (is_list and all(isinstance(name, str | None) for name in by)):
            raise TypeError("by takes a list of members' and groups' names, such as [ctx.manager].")
        if len(by) > MAX_NAMES:
            raise ValueError(f"by takes at most {MAX_NAMES} names. Name a group instead.")
        if not self.has_queue and (self.queue, self.level, self.confirm) != (
            DEFAULT_QUEUE,
            1,
            False,
        ):
            raise ValueError("by names who decides, so it takes no queue, level or confirm.")
        object.__setattr__(self, "by", tuple(by))


@dataclass(frozen=True)
class FromProgram(Approval):
    """An approval that an API caller asked for. Unlike an agent's code, they may name a friend."""


@dataclass(frozen=True)
class NamedInQueue(Approval):
    """An approval with `by`, to which a rule has added a queue. Reviewers need both."""

    @property
    def has_queue(self) -> bool:
        return True


@dataclass(frozen=True)
class MovedByRule(Approval):
    """An approval that a rule moved to another queue.

    Reviewers need the code's queue and level too.
    """

    code_queue: str = DEFAULT_QUEUE
    code_level: int = 1
