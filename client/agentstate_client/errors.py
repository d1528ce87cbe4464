from datetime import datetime
from typing import Any


class ApiError(Exception):
    """The server refused, or went on failing. It has `status` and `detail`."""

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
    """The call waits for a decision, or another process is running it. Call again later."""


class CallFailed(CallError):
    """The call was rejected, edited, expired, withdrawn or blocked. Calling again asks anew."""


class OutcomeUnknown(CallError):
    """An earlier attempt may have taken effect. It is not run again; an admin has to settle it."""


class AlreadyDone(CallError):
    """A call with no `key` repeats one that has succeeded. It has that one's `result` and `at`."""

    def __init__(self, call: dict[str, Any], result: Any) -> None:
        self.result = result
        self.at = datetime.fromisoformat(call["finished_at"].replace("Z", "+00:00"))
        super().__init__(
            f"{call['tool']} was done with these arguments on {self.at:%Y-%m-%d at %H:%M %Z}, and "
            "was not done again. If this is another action, tell the two apart with `key=`.",
            call,
        )
