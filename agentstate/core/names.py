"""What may be the name of an agent or a tool, wherever it comes from."""

import hashlib
import re
from collections.abc import Container

AGENT = r"[A-Za-z0-9_.-]{1,64}"
COLLECTION = r"[A-Za-z0-9_-]{1,50}"  # Part of its tools' names.
TOOLBOX = r"[A-Za-z0-9_-]{1,60}"
TOOL = r"[A-Za-z0-9_-]{1,64}"  # What every model provider accepts.


def for_tool(name: str) -> str:
    """A name that providers accept. Long names that differ only at their ends stay different."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name) or "_"
    if len(plain) <= 64:
        return plain
    return f"{plain[:55]}_{hashlib.sha256(plain.encode()).hexdigest()[:8]}"


def free_for_tool(wanted: str, taken: Container[str]) -> str:
    name = for_tool(wanted[:64])
    while name in taken:
        name = for_tool(wanted := f"{wanted}_")
    return name
