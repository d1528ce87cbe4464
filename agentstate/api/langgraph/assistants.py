import uuid
from collections.abc import Callable
from typing import Any

import pydantic
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.api.langgraph import base
from agentstate.api.langgraph.base import LangGraph, choice, document
from agentstate.api.wire import Text
from agentstate.core.exact import Json
from agentstate.core.refusals import Conflict, Invalid
from agentstate.runtime.definitions import access
from agentstate.runtime.frontends import assistants
from agentstate.runtime.models import Assistant

# An agent that is no graph is drawn as the usual one.
_EDGES = [("__start__", "agent"), ("agent", "tools"), ("tools", "agent"), ("agent", "__end__")]
_DRAWING = {
    "nodes": [{"id": name, "data": name} for name in ("__start__", "agent", "tools", "__end__")],
    "edges": [{"source": a, "target": b, "conditional": a == "agent"} for a, b in _EDGES],
}
_MESSAGES = {"type": "object", "properties": {"messages": {"type": "array"}}}


class AssistantChanges(serializers.Serializer):
    graph_id, name, description = Text(required=False), Text(required=False), Text(required=False)
    config = document(default=serializers.empty)
    context = document(default=serializers.empty)  # type: ignore[assignment]
    metadata = document()


class NewAssistant(AssistantChanges):
    graph_id = Text()
    assistant_id = serializers.UUIDField(default=uuid.uuid4)
    if_exists = choice("raise", "do_nothing")


class AssistantSearch(base.SearchFields):
    graph_id, name = Text(required=False), Text(default="")
    sort_by = choice("created_at", "updated_at", "assistant_id", "graph_id", "name")


class Version(serializers.Serializer):
    version = serializers.IntegerField()


class VersionSearch(base.Page):
    metadata = document()


def _shown(assistant: Assistant) -> Json:
    times = {"created_at": assistant.created_at, "updated_at": assistant.updated_at}
    return (
        {"assistant_id": assistant.key, "version": assistant.version} | assistant.settings | times
    )


class AssistantRoute(LangGraph):
    def matching(self, wanted: Json) -> list[Json]:
        return [
            assistant
            for assistant in map(_shown, assistants.open_to(self.member))
            if wanted.get("graph_id") in {None, assistant["graph_id"]}
            and wanted["name"].lower() in assistant["name"].lower()
            and base.contains(assistant["metadata"], wanted["metadata"])
        ]

    def graph(self, name: str) -> Any:
        """The assistant's compiled graph, or None."""
        return access.require(self.member, self.assistant(name).settings["graph_id"]).graph


class Assistants(AssistantRoute):
    def post(self, request: Request) -> Response:
        wanted = self.body(NewAssistant)
        key, if_exists = wanted.pop("assistant_id"), wanted.pop("if_exists")
        self.found(access.open_to(self.member).get(wanted["graph_id"]), wanted["graph_id"])
        if not (existing := assistants.find(self.member, str(key))):
            return Response(_shown(assistants.create(wanted, key=key, by=self.member)))
        if if_exists == "raise":
            raise Conflict(f"There is an assistant {key} already.")
        return Response(_shown(existing))


class SearchAssistants(AssistantRoute):
    def post(self, request: Request) -> Response:
        return self.listed(self.matching(wanted := self.body(AssistantSearch)), wanted)


class CountAssistants(AssistantRoute):
    def post(self, request: Request) -> Response:
        return Response(len(self.matching(self.body(AssistantSearch))))


class OneAssistant(AssistantRoute):
    def get(self, request: Request, name: str) -> Response:
        return Response(_shown(self.assistant(name)))

    def patch(self, request: Request, name: str) -> Response:
        assistants.change(
            found := self.assistant(name), self.body(AssistantChanges), by=self.member
        )
        return Response(_shown(found))

    def delete(self, request: Request, name: str) -> Response:
        found = self.assistant(name)
        if request.query_params.get("delete_threads") == "true":
            raise Invalid("'delete_threads' is not supported.")
        assistants.delete(found)
        return Response(status=204)


class Versions(AssistantRoute):
    def post(self, request: Request, name: str) -> Response:
        found, wanted = self.assistant(name), self.body(VersionSearch)
        matching = [
            {"assistant_id": found.key, "version": number} | version
            for number, version in enumerate(found.versions, 1)
            if base.contains(version["metadata"], wanted["metadata"])
        ]
        return Response(matching[::-1][wanted["offset"] :][: wanted["limit"]])


class Latest(AssistantRoute):
    def post(self, request: Request, name: str) -> Response:
        assistants.use_version(found := self.assistant(name), self.body(Version)["version"])
        return Response(_shown(found))


class Drawing(AssistantRoute):
    def get(self, request: Request, name: str) -> Response:
        graph, xray = self.graph(name), request.query_params.get("xray", "false").lower()
        if xray not in {"true", "false", *map(str, range(100))}:
            raise Invalid("'xray' is true, false or a depth.", field="xray")
        depth = int(xray) if xray.isdigit() else xray == "true"
        return Response(graph.get_graph(xray=depth).to_json() if graph else _DRAWING)


class Schemas(AssistantRoute):
    def get(self, request: Request, name: str) -> Response:
        return Response(_schemas(self.graph(name), self.assistant(name).settings["graph_id"]))


class Subgraphs(AssistantRoute):
    def get(self, request: Request, name: str, namespace: str | None = None) -> Response:
        graph, recurse = self.graph(name), request.query_params.get("recurse") == "true"
        found = graph.get_subgraphs(namespace=namespace, recurse=recurse) if graph else []
        return Response({path: _schemas(inner, path) for path, inner in found})


def _schemas(graph: Any, name: str) -> Json:
    given = taken = _MESSAGES
    context = None
    if graph:
        given, taken = _schema(graph.get_input_jsonschema), _schema(graph.get_output_jsonschema)
        context = _schema(graph.get_context_jsonschema)
    schemas = {"input_schema": given, "output_schema": taken, "state_schema": taken}
    return {"graph_id": name, "config_schema": context, "context_schema": context} | schemas


def _schema(make: Callable[[], Any]) -> Any:
    try:
        return make()
    except pydantic.PydanticUserError:  # Not every state can be described.
        return None
