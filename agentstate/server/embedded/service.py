"""A server that runs for as long as some agentstate command needs it.

The server inherits a locked file, and so do the processes that it forks. The lock therefore says
whether any of them is alive, which a process id cannot after a kill -9 or a reboot.
"""

import fcntl
import os
import signal
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from agentstate.core.refusals import StartupError
from agentstate.server.embedded.folder import DataFolder, try_lock

HOST = "127.0.0.1"
TIMEOUT = 120  # Seconds. Crash recovery of a busy database takes a while.


class Service(ABC):
    name: str

    def __init__(self, folder: DataFolder) -> None:
        self.folder = folder
        self.password = folder.secret(f"{self.name}_password")
        self.port = 0
        self._child: subprocess.Popen | None = None

    @property
    @abstractmethod
    def url(self) -> str: ...

    @abstractmethod
    def launch(self, lock: int) -> subprocess.Popen: ...

    @abstractmethod
    def answers(self) -> bool: ...

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Start the server, or join the running one. The last user to leave stops it."""
        with self.folder.open_lock(f"{self.name}-users") as users:
            try:
                with self.folder.locked(f"{self.name}-control"):
                    fcntl.flock(users, fcntl.LOCK_SH)
                    self.port = int(self.folder.remember(f"{self.name}_port", self._choose_port))
                    self._start()
                yield
            finally:
                with self.folder.locked(f"{self.name}-control"):
                    if try_lock(users):
                        self._stop()
                    fcntl.flock(users, fcntl.LOCK_UN)

    def is_alive(self) -> bool:
        if self._child:
            self._child.poll()  # Reaps it.
        with self.folder.open_lock(self.name) as lock:
            return not try_lock(lock)

    def restart(self) -> None:
        with self.folder.locked(f"{self.name}-control"):
            self._start()

    def spawn(self, command: list[Any], **options: Any) -> subprocess.Popen:
        # In a session of its own, Ctrl-C does not take it away from under the workers.
        with self.folder.open_private(f"{self.name}.log", "a") as log:
            return subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **options,
            )

    def failure(self) -> StartupError:
        log = self.folder.path / f"{self.name}.log"
        return StartupError(f"The embedded {self.name} did not start; {log} says why.")

    def _choose_port(self, known: str | None) -> str:
        if known and (self.is_alive() or is_free(int(known))):
            return known
        return str(free_port())

    def _start(self) -> None:
        launched, deadline = False, time.monotonic() + TIMEOUT
        while time.monotonic() < deadline:
            with self.folder.open_lock(self.name) as lock:
                if try_lock(lock):
                    if launched:
                        break
                    self._child, launched = self.launch(lock.fileno()), True
                    self.folder.write_private(f"{self.name}.pid", str(self._child.pid))
            if self.answers():
                return
            time.sleep(0.05)
        raise self.failure()

    def _stop(self) -> None:
        if self.is_alive():
            with suppress(ProcessLookupError, FileNotFoundError):
                os.kill(int((self.folder.path / f"{self.name}.pid").read_text()), signal.SIGINT)
        deadline = time.monotonic() + TIMEOUT
        while self.is_alive() and time.monotonic() < deadline:
            time.sleep(0.02)


def is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def free_port() -> int:
    with socket.create_server((HOST, 0)) as server:
        return int(server.getsockname()[1])
