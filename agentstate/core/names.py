"""What may be the name of an agent or a tool, wherever it comes from."""

AGENT = r"[A-Za-z0-9_.-]{1,64}"
TOOL = r"[A-Za-z0-9_-]{1,64}"  # What every model provider accepts.
