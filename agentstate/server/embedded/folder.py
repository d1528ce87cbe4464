"""The data folder: generated secrets, lock files and the embedded services' files."""

import fcntl
import json
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from agentstate.core.refusals import StartupError


class DataFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.open_lock("config").close()
        except OSError as error:
            raise StartupError(
                f"Cannot write to the data folder {self.path} ({error.strerror}); "
                "name another with AGENTSTATE_DATA."
            ) from error

    @classmethod
    def default(cls) -> "DataFolder":
        shared = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share")
        return cls(Path(os.environ.get("AGENTSTATE_DATA") or shared / "agentstate"))

    def secret(self, name: str) -> str:
        return self.remember(name, lambda known: known or secrets.token_hex(32))

    def remember(self, name: str, choose: Callable[[str | None], str]) -> str:
        """Store the value that `choose` returns when it is given the value stored so far."""
        with self.locked("config"):
            file = self.path / "config.json"
            values: dict[str, str] = json.loads(file.read_text()) if file.exists() else {}
            value = choose(values.get(name))
            if value != values.get(name):
                self.write_private(file.name, json.dumps(values | {name: value}, indent=2))
            return value

    def write_private(self, name: str, text: str) -> Path:
        """Replace a file atomically with one that only its owner can read."""
        draft = self.path / f"{name}.new"
        with self.open_private(draft.name, "w") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        return draft.replace(self.path / name)

    def open_private(self, name: str, mode: str) -> IO[str]:
        return open(self.path / name, mode, opener=lambda path, flags: os.open(path, flags, 0o600))

    def open_lock(self, name: str) -> IO[str]:
        return self.open_private(f"{name}.lock", "a")

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        with self.open_lock(name) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield


def try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
