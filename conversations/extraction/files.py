"""Reads a file. Parsers run in a child process, so that no file can take down a worker."""

import base64
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from agentstate.conversations import tables
from agentstate.conversations.extraction import kinds
from agentstate.conversations.extraction.extracts import (
    MAX_MEMORY,
    MAX_SECONDS,
    Extract,
    Section,
    Unreadable,
)
from agentstate.conversations.extraction.kinds import Kind
from agentstate.conversations.messages import File

UNKNOWN_KIND = (
    "Only Word, Excel, PowerPoint, PDF, HTML, Markdown and text files can be read, and it is none."
)
_TOO_SLOW = f"It takes more than {MAX_SECONDS} seconds to read. Split it into smaller files."
_CRASHED = f"It is damaged, or takes more than {MAX_MEMORY // 2**30} GiB of memory to read."
_CHILD = "agentstate.conversations.extraction.child"
_PASSED_ON = ("PYTHON", "LD_", "DYLD_", "PATH", "TMPDIR")  # A parser has no use for secrets.

_children = threading.BoundedSemaphore(2)


@lru_cache(maxsize=2)  # A model reads a long file in many calls.
def extract(name: str, content: bytes) -> Extract:
    """Raises `Unreadable`."""
    if (kind := kinds.of(name, content)) != Kind.OTHER:
        return Extract.restored(_ask_child(content, kind))
    return plain_text(content)


def plain_text(content: bytes) -> Extract:
    if (text := tables.decode(content)) is None:
        raise Unreadable(UNKNOWN_KIND)
    return Extract([Section(text)]).within_limit()


def pictures(name: str, content: bytes, numbers: Sequence[int]) -> list[bytes]:
    """Some of `Extract.pictures`, as JPEG or PNG in a size that every provider takes."""
    encoded = _ask_child(content, kinds.of(name, content), *map(str, numbers))
    return [*map(base64.b64decode, encoded)]


def picture_file(name: str, content: bytes, number: int) -> File:
    """A PDF's page, or an Office file's picture, for a tool to return."""
    if kinds.of(name, content) not in {Kind.PDF, Kind.OFFICE}:
        raise Unreadable("It has no pictures that can be shown.")
    (image,) = pictures(name, content, [number])
    return File(f"picture-{number}.{kinds.of_image(image)}", image)


def _ask_child(content: bytes, *arguments: str) -> Any:
    environment = {name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON)}
    try:
        with _children:
            child = subprocess.run(
                [sys.executable, "-P", "-m", _CHILD, *arguments],
                input=content,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,  # Parsers quote from the file.
                env=environment | {"OPENBLAS_NUM_THREADS": "1"},
                timeout=10 * MAX_SECONDS,  # It limits its own processor time.
                start_new_session=True,  # Ctrl-C must not make a sound file seem damaged.
            )
    except subprocess.TimeoutExpired as error:
        raise Unreadable(_TOO_SLOW) from error
    if child.returncode:
        raise Unreadable(_TOO_SLOW if child.returncode == -signal.SIGXCPU else _CRASHED)
    answer = json.loads(child.stdout)
    if "problem" in answer:
        raise Unreadable(answer["problem"])
    return answer["result"]
