"""Streams a graph in the way that its code needs: in the worker's thread, or on an event loop."""

import asyncio
import dataclasses
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import pydantic

from agentstate.runtime.concurrency import event_loops
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.definitions.graphs import with_subgraphs

blocks_its_loop: set[Agent] = set()  # Learnt as they run.
_WRAPPING_HOOKS = ["wrap_model_call", "wrap_tool_call"]


def stream(agent: Agent, graph: Any, given: Any, show: Callable[..., None], **options: Any) -> None:
    """`show` gets the namespace, the mode and the data of all that is streamed."""
    options |= {"durability": "sync", "subgraphs": True}

    async def on_a_loop() -> None:
        async for part in graph.astream(given, **options):
            show(*part)

    if agent in blocks_its_loop:
        asyncio.run(on_a_loop())
    elif _has_async_code(agent.graph):
        # One that lasts, since an async client's connections belong to the loop that opened them.
        event_loops.wait_for(on_a_loop(), "graphs")
    else:
        for part in graph.stream(given, **options):
            show(*part)


def runtime_context(graph: Any, context: dict[str, Any]) -> Any:
    """The run's context, as far as the graph's `context_schema` has fields for it."""
    schema: Any = graph.context_schema
    if dataclasses.is_dataclass(schema):
        known = {field.name for field in dataclasses.fields(schema)}
        context = {name: value for name, value in context.items() if name in known}
    elif not (isinstance(schema, type) and issubclass(schema, pydantic.BaseModel)):
        return context if context or schema else None
    try:
        return schema(**context)
    except (TypeError, pydantic.ValidationError):
        if context:
            raise
        return None  # Its nodes may do without one.


@lru_cache(maxsize=256)
def _has_async_code(graph: Any) -> bool:
    """True if the graph has async-only code.

    It is inspected, because trying would run a node twice.
    """
    parts = []
    for inner in with_subgraphs(graph):
        parts += [node.bound for node in inner.nodes.values()]
        edges = getattr(getattr(inner, "builder", None), "branches", {})
        parts += [edge.path for named in edges.values() for edge in named.values()]
    parts += [tool for node in parts for tool in getattr(node, "tools_by_name", {}).values()]
    if any(_is_only_async(part) for part in parts):
        return True
    holders = [getattr(part, name, None) for part in parts for name in ("func", "_wrap_tool_call")]
    return any(map(_is_async_middleware, _enclosed(holders, seen=set())))


def _is_only_async(part: Any) -> bool:
    if hasattr(part, "afunc"):
        return getattr(part, "func", None) is None
    return getattr(part, "func", True) is None


def _enclosed(values: list[Any], seen: set[int]) -> Iterator[Any]:
    """What functions hold in their closures, which is where `create_agent` keeps middleware."""
    for value in values:
        if id(value) in seen:
            continue
        seen.add(id(value))
        yield value
        if inspect.ismethod(value):
            yield value.__self__
        elif inspect.isfunction(value):
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # The cell is empty.
                    yield from _enclosed([cell.cell_contents], seen)
        elif isinstance(value, list | tuple):
            yield from _enclosed([*value], seen)


def _is_async_middleware(value: Any) -> bool:
    kinds = [kind.__name__ for kind in type(value).__mro__]
    if "AgentMiddleware" not in kinds:
        return False
    own = {
        name
        for kind in type(value).__mro__[: kinds.index("AgentMiddleware")]
        for name in vars(kind)
    }
    return any(f"a{hook}" in own and hook not in own for hook in _WRAPPING_HOOKS)
