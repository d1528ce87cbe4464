from typing import Any


class ApiError(Exception):
    """The server refused, or went on failing."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(f"{status}: {detail}")
        self.status, self.detail = status, detail


class DidNotHappen(Exception):
    """Raised by a tool that is sure that nothing took effect, even after a timeout."""


class CallError(Exception):
    def __init__(self, sentence: str, call: dict[str, Any]) -> None:
        super().__init__(sentence)
        self.call = call


class Pending(CallError):
    """It waits for a decision, or another process is running it. Call again later."""


class CallFailed(CallError):
    """It was rejected, expired, withdrawn or blocked, and did not run."""


class OutcomeUnknown(CallError):
    """An earlier attempt may have taken effect. It is not run again; an admin has to settle it."""
