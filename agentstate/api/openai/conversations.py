from dataclasses import replace

from django.db import transaction
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.api.openai import parsing, shapes
from agentstate.api.openai.base import OpenAi
from agentstate.conversations import history, library
from agentstate.conversations.models import Branch, Checkpoint
from agentstate.core.exact import Json
from agentstate.runtime.control import editing
from agentstate.runtime.frontends import incoming
from agentstate.runtime.privacy import retention


class Conversations(OpenAi):
    def post(self, request: Request) -> Response:
        asked = parsing.parameters(request.data or {}, items=(list,), metadata=(dict,))
        said = parsing.transcript(asked.get("items", []), "items", self.member).everything
        with transaction.atomic():
            started = library.start(self.member, agent="", metadata=asked.get("metadata"))
            incoming.add(started.branch, said, by=self.member)
        return Response(shapes.conversation(started))


class OneConversation(OpenAi):
    def get(self, request: Request, name: str) -> Response:
        return Response(shapes.conversation(self.conversation(name)))

    def post(self, request: Request, name: str) -> Response:
        conversation = self.conversation(name)
        metadata = parsing.parameters(request.data, metadata=(dict,)).get("metadata")
        library.update(conversation, by=self.member, metadata=metadata)
        return Response(shapes.conversation(conversation))

    def delete(self, request: Request, name: str) -> Response:
        retention.delete(self.conversation(name), by=self.member)
        return Response({"id": name, "object": "conversation.deleted", "deleted": True})


class ItemRoute(OpenAi):
    def _items(self, branch: Branch) -> list[tuple[Checkpoint, Json]]:
        shown = self.visibility(branch.conversation_id).of_checkpoints(history.path(branch))
        return list(shapes.items(shown))


class Items(ItemRoute):
    def get(self, request: Request, name: str) -> Response:
        return self.item_page([item for _, item in self._items(self.conversation(name).branch)])

    def post(self, request: Request, name: str) -> Response:
        branch = self.conversation(name).branch
        given = parsing.parameters(request.data, items=(list,)).get("items", [])
        said = parsing.transcript(given, "items", self.member).everything
        added = incoming.add(branch, said, by=self.member)
        return Response(shapes.page([item for _, item in shapes.items(added)]))


class OneItem(ItemRoute):
    def get(self, request: Request, name: str, item: str) -> Response:
        return Response(self._find(self.conversation(name).branch, item)[1])

    def delete(self, request: Request, name: str, item: str) -> Response:
        conversation = self.conversation(name)
        unwanted, _ = self._find(conversation.branch, item)
        editing.leave_out(
            conversation.branch,
            unwanted.position,
            by=self.member,
            copy=lambda checkpoint: replace(checkpoint.message, id=shapes.name_of(checkpoint)),
        )
        return Response(shapes.conversation(conversation))

    def _find(self, branch: Branch, name: str) -> tuple[Checkpoint, Json]:
        return self.found(
            next((pair for pair in self._items(branch) if pair[1]["id"] == name), None), name
        )
