"""Embeds passages in a child process of the lowest priority, so that chats do not wait for it.

The child reads a line of JSON with texts, and answers with a line. It ends with its parent.
"""

import json
import os
import subprocess
import sys
from contextlib import suppress
from typing import Any

from agentstate.memory import embedders

TIMEOUT = 600  # Seconds for the model to be fetched and loaded.


class Embedder:
    def __init__(self, model: str) -> None:
        self.model = model
        self._child: Any = None

    def embed(self, texts: list[str]) -> list[list[float]]:
        """Raises `embedders.Unavailable`."""
        self._child = self._child or subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, self.model],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Its parent handles Ctrl-C.
        )
        with suppress(BrokenPipeError):
            self._child.stdin.write(f"{json.dumps(texts)}\n".encode())
            self._child.stdin.flush()
        answer = json.loads(self._child.stdout.readline() or '"Its process ended."')
        if isinstance(answer, str):
            raise embedders.Unavailable(answer)
        return list(answer)

    def close(self) -> None:
        if self._child:
            with suppress(BrokenPipeError), self._child:
                self._child.kill()


def _serve(model: str) -> None:
    os.nice(19)
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        try:
            answer: Any = embedders.embed(model, json.loads(line), timeout=TIMEOUT)
        except embedders.Unavailable as problem:
            answer = str(problem)
        try:
            print(json.dumps(answer), file=answers, flush=True)
        except BrokenPipeError:  # Its parent was killed.
            os._exit(0)


if __name__ == "__main__":
    _serve(sys.argv[1])
