"""An agent's state: a JSON object, stored as the top-level keys that each step changed.

A change is `{"set": {...}, "unset": [...]}`. Every hundredth checkpoint holds the whole state as
`{"snapshot": {...}}` instead, so no resume replays more than that many.
"""

from collections.abc import Iterable
from typing import Any

from agentstate.core import exact

SNAPSHOT_EVERY = 100
MAX_SIZE = 4 * 2**20

State = dict[str, Any]


class UnstorableState(Exception):
    pass


def json_copy(state: State) -> State:
    """A copy of the state through JSON, which is exactly what a resume would read."""
    if not state:
        return {}
    try:
        text = exact.dumps(state)
        if len(text) > MAX_SIZE:
            raise ValueError(f"it is larger than {MAX_SIZE // 2**20} MiB")
        copy: State = exact.loads(text)
    except (TypeError, ValueError, RecursionError) as error:
        raise UnstorableState(f"The agent's state cannot be saved as JSON: {error}.") from error
    return copy


def change(position: int, before: State, after: State) -> dict[str, Any] | None:
    if position % SNAPSHOT_EVERY == 0:
        return {"snapshot": after}
    if after is before:
        return None
    # Compared as text, since Python holds 1, 1.0 and True equal.
    changed = {
        key: value
        for key, value in after.items()
        if key not in before or exact.dumps(value) != exact.dumps(before[key])
    }
    removed = [key for key in before if key not in after]
    return {"set": changed, "unset": removed} if changed or removed else None


def difference(before: State, after: State) -> list[tuple[str, Any, Any]]:
    """Each key that differs, with its two values."""
    step = change(1, before, after) or {"set": {}, "unset": []}
    return [(key, before.get(key), after.get(key)) for key in [*step["set"], *step["unset"]]]


def last_snapshot(position: int) -> int:
    return position - position % SNAPSHOT_EVERY


def replay(changes: Iterable[dict[str, Any] | None]) -> State:
    state: State = {}
    for step in filter(None, changes):
        if "snapshot" in step:
            state = dict(step["snapshot"])
        else:
            state = {k: v for k, v in (state | step["set"]).items() if k not in step["unset"]}
    return state
