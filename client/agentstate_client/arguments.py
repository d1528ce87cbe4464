"""Internal: a function's arguments and results as JSON that is the same in every process."""

import dataclasses
import json
from typing import Any

# What pydantic-ai, the OpenAI Agents SDK and LangChain pass to a tool beside its arguments, and the
# attribute in which each has the program's own data.
_CONTEXTS = {"RunContext": "deps", "RunContextWrapper": "context", "ToolRuntime": "context"}


def split(values: dict[str, Any]) -> tuple[dict[str, Any], list[Any]]:
    """Separate a function's real arguments from the data in any framework's context objects."""
    arguments, contexts = {}, []
    for name, value in values.items():
        kinds = (kind.__name__ for kind in type(value).__mro__)
        if attribute := next(filter(None, map(_CONTEXTS.get, kinds)), None):
            contexts.append(getattr(value, attribute, None))
        else:
            arguments[name] = value
    return arguments, [context for context in contexts if context is not None]


def dumps(value: Any) -> str:
    return json.dumps(value, default=_plain, sort_keys=True)


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    # Its address in memory would make a repeat in another process look like a new call.
    return str(value).replace(f" at {id(value):#x}", "")
