"""A JSON answer that takes as long as a run. Waiting for it holds no thread."""

import time
from collections.abc import AsyncIterator
from typing import Any

from django.http import StreamingHttpResponse

from agentstate.core import exact

Outcome = tuple[int, Any]  # A status and a body.


class LateJson(StreamingHttpResponse):
    """`outcomes` yields None now and then, and at last the outcome.

    For `patience` seconds nothing is sent, so that a failure still gets its status. After that,
    blank lines keep proxies and clients from giving up, and a failure shows only in the body.
    """

    def __init__(self, outcomes: AsyncIterator[Outcome | None], *, patience: float = 0) -> None:
        self._outcomes, self._patience = outcomes, patience
        self._outcome: Outcome | None = None
        super().__init__(self._body(), content_type="application/json")

    async def wait_for_status(self) -> None:
        deadline = time.monotonic() + self._patience
        while not self._outcome and time.monotonic() < deadline:
            self._outcome = await anext(self._outcomes)
        if self._outcome:
            self.status_code = self._outcome[0]

    async def _body(self) -> AsyncIterator[bytes]:
        async for outcome in self._outcomes:
            self._outcome = outcome
            if outcome is None:
                yield b"\n"
        assert self._outcome
        yield exact.dumps(self._outcome[1], default=str).encode()
