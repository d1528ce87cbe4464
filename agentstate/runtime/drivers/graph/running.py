"""Streams a graph in the way that its code needs: in the worker's thread, or on an event loop."""

import asyncio
import dataclasses
from collections.abc import Callable
from typing import Any

import pydantic

from agentstate.runtime.concurrency import event_loops
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.definitions.graphs import with_subgraphs

# What is learnt of agents as they run. Async middleware, edges and tasks hide in closures.
_needs_a_loop: set[Agent] = set()
blocks_its_loop: set[Agent] = set()


class NeedsALoop(Exception):
    """The graph has async code after all. It goes on from its last checkpoint."""


def stream(agent: Agent, graph: Any, given: Any, show: Callable[..., None], **options: Any) -> None:
    """`show` gets the namespace, the mode and the data of all that is streamed."""
    options |= {"durability": "sync", "subgraphs": True}

    async def on_a_loop() -> None:
        async for part in graph.astream(given, **options):
            show(*part)

    if agent in blocks_its_loop:
        asyncio.run(on_a_loop())
    elif agent in _needs_a_loop or _has_async_nodes(graph):
        # One that lasts, since an async client's connections belong to the loop that opened them.
        event_loops.wait_for(on_a_loop(), "graphs")
    else:
        try:
            for part in graph.stream(given, **options):
                show(*part)
        except (NotImplementedError, TypeError) as error:
            if "sync" not in str(error).lower():
                raise
            _needs_a_loop.add(agent)
            raise NeedsALoop from error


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


def _has_async_nodes(graph: Any) -> bool:
    bound = [node.bound for inner in with_subgraphs(graph) for node in inner.nodes.values()]
    bound += [tool for node in bound for tool in getattr(node, "tools_by_name", {}).values()]
    return any(getattr(one, "func", True) is None for one in bound)
