"""Finds graphs, and our tools inside them, without importing LangGraph."""

from collections.abc import Iterator
from typing import Any

from agentstate.runtime.definitions.tools import CallFailed, Tool, hosted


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
                if tool := our_tool_in(wrapper):
                    wrapper.func = _for_a_model(tool)
                    yield tool


def our_tool_in(langchain_tool: Any) -> Tool | None:
    function = getattr(langchain_tool, "func", None)
    return tool if isinstance(tool := getattr(function, "tool", function), Tool) else None


def own_limit(graph: Any) -> int | None:
    """The graph's recursion limit. `create_agent` sets 9,999 to mean that it has none."""
    limit = (graph.config or {}).get("recursion_limit") if graph else None
    return None if limit == 9_999 else limit


def _for_a_model(tool: Tool) -> Any:
    def call(**arguments: Any) -> Any:
        try:
            through_ledger = hosted.get()
            return through_ledger(tool, arguments) if through_ledger else tool(**arguments)
        except CallFailed as failure:
            return str(failure)

    vars(call)["tool"] = tool
    return call
