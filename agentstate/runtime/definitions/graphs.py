"""Finds graphs, and our tools inside them, without importing LangGraph."""

from collections.abc import Iterator
from typing import Any

from agentstate.runtime.definitions.tools import CallFailed, Tool


def is_graph(value: Any) -> bool:
    return any(
        kind.__name__ == "Pregel" and kind.__module__.startswith("langgraph.")
        for kind in type(value).__mro__
    )


def with_subgraphs(graph: Any) -> list[Any]:
    return [graph, *(subgraph for _, subgraph in graph.get_subgraphs(recurse=True))]


def adopt(graph: Any) -> Iterator[Tool]:
    """Yield the tools in a graph's tool nodes, wrapped so that a model is told of a rejection."""
    for inner in with_subgraphs(graph):
        for node in inner.nodes.values():
            for wrapper in getattr(node.bound, "tools_by_name", {}).values():
                function = getattr(wrapper, "func", None)
                if isinstance(tool := getattr(function, "tool", function), Tool):
                    wrapper.func = _for_a_model(tool)
                    yield tool


def _for_a_model(tool: Tool) -> Any:
    def call(**arguments: Any) -> Any:
        try:
            return tool(**arguments)
        except CallFailed as failure:
            return str(failure)

    vars(call)["tool"] = tool
    return call
