"""The tool with which any agent reads more of a file than its preview."""

from conversations import tables
from runtime.tools import ToolContext, tool

PART = 16_000


@tool(effect="read")
def read_artifact(ctx: ToolContext, artifact_id: str, offset: int = 0) -> str:
    """Read part of a text file of this conversation, from `offset` characters in."""
    text = tables.decode(ctx.read(artifact_id))
    if text is None:
        raise ValueError("That file is not text.")
    start = max(offset, 0)
    end = min(start + PART, len(text))
    more = f"Go on with offset {end}." if end < len(text) else "That is all."
    return f"{text[start:end]}\n[Characters {start} to {end} of {len(text)}. {more}]"
