from dataclasses import dataclass
from datetime import timedelta

DEFAULT_QUEUE = "default"
MAX_LEVEL = 5
MAX_REVIEWERS = 10
MAX_DEADLINE = timedelta(days=365)


@dataclass(frozen=True)
class Approval:
    """Who must agree before an action runs.

    `reviewers` distinct people, each with at least `level` in `queue`; or, with `confirm`, the
    user for whom it runs. After `deadline` the request moves to the queue `escalate_to`, or else
    expires. Both default to the queue's own.
    """

    queue: str = DEFAULT_QUEUE
    level: int = 1
    reviewers: int = 1
    deadline: timedelta | None = None
    escalate_to: str | None = None
    confirm: bool = False

    def __post_init__(self) -> None:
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


@dataclass(frozen=True)
class MovedByRule(Approval):
    """An approval that a rule moved to another queue.

    Reviewers need the code's queue and level too.
    """

    code_queue: str = DEFAULT_QUEUE
    code_level: int = 1
