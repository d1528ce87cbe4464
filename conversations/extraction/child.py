"""The process that parses one file: `python -m ...child KIND [PICTURE...] < FILE`.

It prints JSON, with a `result` or a `problem`. It imports only the parser that it needs.
"""

import base64
import json
import resource
import sys
from contextlib import redirect_stdout, suppress
from dataclasses import asdict
from importlib import import_module
from typing import Any

from agentstate.conversations.extraction.extracts import MAX_MEMORY, MAX_SECONDS, Unreadable
from agentstate.conversations.extraction.kinds import Kind

_READERS = {Kind.PDF: "pdf", Kind.OFFICE: "office", Kind.OLD_OFFICE: "sheets", Kind.HTML: "html"}
_LIMITS = {
    resource.RLIMIT_CPU: MAX_SECONDS,
    resource.RLIMIT_DATA: MAX_MEMORY,
    resource.RLIMIT_CORE: 0,
}


def main(kind: str, *pictures: str) -> None:
    for name, most in _LIMITS.items():
        with suppress(ValueError):  # The system has a lower limit, or none of this kind.
            resource.setrlimit(name, (most, resource.getrlimit(name)[1]))
    reader = import_module(f"agentstate.conversations.extraction.{_READERS[Kind(kind)]}")
    content, answer = sys.stdin.buffer.read(), dict[str, Any]()
    try:
        with redirect_stdout(sys.stderr):
            if pictures:
                images = reader.pictures(content, [*map(int, pictures)])
                answer["result"] = [base64.b64encode(image).decode() for image in images]
            else:
                answer["result"] = asdict(reader.read(content).within_limit())
    except Unreadable as problem:
        answer["problem"] = str(problem)
    except MemoryError:
        raise
    except Exception:  # A damaged file makes a parser raise anything.
        answer["problem"] = f"The {'PDF' if kind == Kind.PDF else 'file'} is damaged."
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
