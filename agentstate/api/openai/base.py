"""What the routes under /v1 share."""

from dataclasses import replace
from typing import Any

from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.api.authentication import USER_HEADER
from agentstate.api.base import Protocol
from agentstate.api.openai import parsing, shapes
from agentstate.conversations import access, library
from agentstate.conversations.models import Conversation
from agentstate.core.exact import Json
from agentstate.core.refusals import Invalid
from agentstate.runtime.definitions import access as agent_access
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.frontends.speakers import Speaker


class ItemQuery(serializers.Serializer):
    after = serializers.CharField(required=False)
    limit = serializers.IntegerField(min_value=1, max_value=100, default=20)
    order = serializers.ChoiceField(["asc", "desc"], default="desc")


class OpenAi(Protocol):
    def handle_exception(self, error: Exception) -> Response:
        response = super().handle_exception(error)
        if response.status_code == 409:
            response["X-Should-Retry"] = "false"  # OpenAI's clients would send it again.
        return response

    def agent(self, asked: Json) -> Agent:
        if "model" not in asked:
            raise Invalid("Missing required parameter: 'model'.", field="model")
        return self.found(agent_access.find_open(self.member, asked["model"]), asked["model"])

    def speaker(self, asked: Json, instructions: str) -> Speaker:
        headers = self.request.headers
        name = (
            asked.get("safety_identifier")
            or asked.get("user")
            or headers.get("X-OpenWebUI-User-Id", "")
        )
        named = Speaker(name, headers.get("X-OpenWebUI-Chat-Id", ""))
        if self.member.is_customer or USER_HEADER in headers:  # The credentials name the person.
            return named
        # A client that offers tools of its own is a chat front end, such as Open WebUI.
        body: Any = self.request.data
        is_one_of_many = bool(self.access.service_key or body.get("tools"))
        return replace(named, instructions=instructions, is_one_of_many=is_one_of_many)

    @property
    def is_client_retry(self) -> bool:
        """True if the request has the header that OpenAI's clients send on an automatic retry."""
        return self.request.headers.get("X-Stainless-Retry-Count", "0") != "0"

    def conversation(self, name: Any) -> Conversation:
        found = library.find(parsing.id_in(name, "conv"))
        access.open_for(self.member, conversation := self.found(found, name))
        return conversation

    def item_page(self, items: list[Json]) -> Response:
        wanted = self.query(ItemQuery)
        items = items[::-1] if wanted["order"] == "desc" else items
        if "after" in wanted:
            after = next((item for item in items if item["id"] == wanted["after"]), None)
            items = items[items.index(self.found(after, wanted["after"])) + 1 :]
        return Response(shapes.page(items[: wanted["limit"]], len(items) > wanted["limit"]))


class Models(OpenAi):
    def get(self, request: Request, name: str | None = None) -> Response:
        if name:
            return Response(shapes.model(self.agent({"model": name})))
        agents = agent_access.open_to(self.member).values()
        return Response({"object": "list", "data": [*map(shapes.model, agents)]})
