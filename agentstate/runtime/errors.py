"""What interrupts the work on a run. The loop catches each of these."""

from datetime import timedelta


class StepFailed(Exception):
    """The run cannot go on. The message is shown to the user."""


class ModelUnusable(StepFailed):
    """No retry can help: the model's key, its address or the budget is at fault."""


class TryLater(Exception):
    def __init__(self, sentence: str, *, after: timedelta | None = None) -> None:
        super().__init__(sentence)
        self.after = after
