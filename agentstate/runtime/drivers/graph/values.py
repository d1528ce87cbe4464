"""Loads what a graph has stored, for its next step or for a front end to show."""

import dataclasses
import sys
from enum import Enum
from functools import lru_cache
from typing import Any

import pydantic
from langgraph._internal._serde import build_serde_allowlist
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer, _create_msgpack_ext_hook
from pydantic_core import to_jsonable_python

from agentstate.conversations import thread_store
from agentstate.conversations.models import Branch, Thread
from agentstate.core.exact import Json
from agentstate.runtime.definitions.graphs import with_subgraphs
from agentstate_client.langgraph import Checkpointer


class _Reader:
    def __init__(self, thread: Thread) -> None:
        self._thread = thread

    def read_thread(self, thread: str, **query: Any) -> Json:
        return thread_store.read(self._thread, thread_store.heads(self._thread, **query))


def at(graph: Any, branch: Branch, position: int) -> Json:
    """The graph's output besides its messages, unmasked. Needs the organisation's scope."""
    names = [name for name in graph.output_channels if name != "messages"]
    thread = thread_store.of(branch.conversation) if names else None
    if (
        not thread
        or thread.name
        or not (head := thread_store.heads_on(thread, branch, position).last())
    ):
        return {}
    checkpointer = Checkpointer(_Reader(thread), serde=strict_serializer(graph))
    place = {"configurable": {"thread_id": str(thread.pk), "checkpoint_id": head.key}}
    values = graph.copy({"checkpointer": checkpointer}).get_state(place).values
    return {name: as_json(values[name]) for name in names if name in values}


def as_json(value: Any) -> Any:
    return to_jsonable_python(
        value, serialize_unknown=True, bytes_mode="base64", inf_nan_mode="null"
    )


@lru_cache(maxsize=256)
def strict_serializer(graph: Any) -> JsonPlusSerializer:
    """A serializer that never unpickles, and loads only safe types and classes of data."""
    allowed: set[tuple[str, ...]] = set()
    for inner in with_subgraphs(graph):
        schemas = list(getattr(getattr(inner, "builder", None), "schemas", []))
        allowed |= build_serde_allowlist(schemas=schemas, channels=inner.channels)
    return JsonPlusSerializer(__unpack_ext_hook__=_create_msgpack_ext_hook(_Loadable(allowed)))


class _Loadable(set[tuple[str, ...]]):
    """The types in a graph's schemas, and any model, dataclass, enum or named tuple that is
    imported already: a loosely typed field may hold one."""

    def __contains__(self, key: Any) -> bool:
        kind = vars(sys.modules[key[0]]).get(key[1]) if key[0] in sys.modules else None
        if super().__contains__(key) or not isinstance(kind, type):
            return super().__contains__(key)
        return dataclasses.is_dataclass(kind) or issubclass(kind, pydantic.BaseModel | Enum | tuple)
