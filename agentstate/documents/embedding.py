"""Embeds passages in a child process of the lowest priority, so that chats do not wait for it."""

import json
import os
import select
import subprocess
import sys
from contextlib import suppress
from typing import Any

from agentstate.core.leases import draining
from agentstate.jobs.running import Postpone
from agentstate.memory import embedders

_CHILD = "agentstate.documents.embedding_child"


class Embedder:
    def __init__(self, model: str) -> None:
        self.model = model
        self._child: Any = None

    def embed(self, texts: list[str]) -> list[list[float]]:
        """Raises `embedders.Unavailable`, or `Postpone` if the worker is stopping."""
        self._child = self._child or subprocess.Popen(
            [sys.executable, "-P", "-m", _CHILD, self.model],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            # Its parent handles Ctrl-C. Not a new session: Linux shares the cores equally among
            # sessions, however nice their processes are.
            process_group=0,
        )
        with suppress(BrokenPipeError):
            self._child.stdin.write(f"{json.dumps(texts)}\n".encode())
            self._child.stdin.flush()
        # The first answer may have to wait for a download, which a worker that stops must not.
        while not select.select([self._child.stdout], [], [], 0.5)[0]:
            if draining.is_set():
                raise Postpone
        answer = json.loads(self._child.stdout.readline() or '"Its process ended."')
        if isinstance(answer, str):
            raise embedders.Unavailable(answer)
        return list(answer)

    def close(self) -> None:
        if self._child:
            with suppress(BrokenPipeError), self._child:
                self._child.kill()
