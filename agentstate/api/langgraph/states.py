"""A thread's state and its history. Each message is a checkpoint, and all branches are listed."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any
from uuid import UUID

from django.db import transaction
from django.http import Http404
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.accounts.models import Member
from agentstate.api.langgraph import base, messages, shapes
from agentstate.api.langgraph.base import LangGraph, document
from agentstate.api.wire import Document, Text
from agentstate.conversations import branches, history
from agentstate.conversations.models import FIRST_TASK, Branch, Checkpoint, Conversation
from agentstate.core.exact import Json
from agentstate.core.refusals import Invalid
from agentstate.runtime.definitions import access
from agentstate.runtime.frontends import incoming, named_chats, pauses, values

MAX_MESSAGES = 100_000  # In one page of history, since each state has all before it.


class AtCheckpoint(serializers.Serializer):
    checkpoint = document()
    checkpoint_id = Text(required=False)


class StateQuery(AtCheckpoint):
    subgraphs = serializers.BooleanField(required=False)
    select = serializers.ListField(child=Text(), default=list)


class Update(StateQuery):
    values = Document(max_length=16 * 2**20, default=dict)
    as_node = Text(required=False)


class HistoryQuery(StateQuery):
    limit = serializers.IntegerField(min_value=1, max_value=1000, default=10)
    before = serializers.JSONField(required=False)
    metadata = document()


def number_in(given: Any) -> int | None:
    """The id of the checkpoint that a request names, in any of the forms that the SDKs send."""
    match given:
        case {"checkpoint_ns": str(namespace)} if namespace:
            raise Invalid("A subgraph's checkpoints (checkpoint_ns) are not supported.")
        case {"checkpoint_id": str(name)} | str(name):
            with suppress(ValueError):
                if (number := UUID(name).int) < 2**63:
                    return number
            raise Http404(f"This thread has no checkpoint {name[:100]}.")
        case {"checkpoint": inner} | {"configurable": inner}:
            return number_in(inner)
    return None


def place_in(conversation: Conversation, given: Any) -> tuple[Branch, int]:
    """The branch and the position of the checkpoint that is named, or else of the latest."""
    current = conversation.branch
    if (number := number_in(given)) is None:
        return current, history.length(current)
    if number == 0:
        return current, 0
    if not (found := _all_of(conversation).filter(pk=number).first()):
        raise Http404(f"This thread has no checkpoint {UUID(int=number)}.")
    is_on_path = current.holder_of(found.position) == found.branch_id
    return current if is_on_path else found.branch, found.position


def _all_of(conversation: Conversation) -> Any:
    own = {"branch__conversation": conversation, "branch__number__lt": FIRST_TASK}
    return Checkpoint.objects.filter(**own).select_related("branch")


class States:
    """Renders one thread's states, reading each branch once."""

    def __init__(self, conversation: Conversation, viewer: Member) -> None:
        self.conversation, self.viewer = conversation, viewer
        self.name = named_chats.name_of(conversation, viewer)
        self._visibility = access.visibility(viewer, conversation.pk)
        self._path = cache(lambda branch: self._visibility.of_checkpoints(history.read(branch)))

    def at(self, branch: Branch, position: int) -> Json:
        whole = self._path(branch)
        path = whole[:position]
        shown = shapes.values(path, values.shown_to(self.viewer, branch, position))
        state = shapes.state(self.name, path, shown)
        if position == len(whole) and (latest := named_chats.latest_run(branch)):
            state |= shapes.unfinished(latest, pauses.of(latest, self.viewer))
        return state

    def latest_first(self, before: int | None) -> Iterator[Json]:
        every = _all_of(self.conversation).order_by("-pk").defer("payload", "state_change")
        earlier, total = every if before is None else every.filter(pk__lt=before), 0
        for checkpoint in earlier.iterator(100):
            if (total := total + checkpoint.position) > MAX_MESSAGES + checkpoint.position:
                return
            yield self.at(checkpoint.branch, checkpoint.position)
        if before != 0 and every.exists():
            yield self.at(self.conversation.branch, 0)


class StateRoute(LangGraph):
    def shown(self, conversation: Conversation, wanted: Json) -> Response:
        state = States(conversation, self.member).at(*place_in(conversation, wanted))
        return Response(base.selected(state, wanted.get("select", [])))


class State(StateRoute):
    def get(self, request: Request, thread: str) -> Response:
        return self.shown(self.thread(thread), {})

    @transaction.atomic
    def post(self, request: Request, thread: str) -> Response:
        conversation, wanted = self.thread(thread), self.body(Update)
        changes = dict(wanted["values"])
        if not changes:
            return self.shown(conversation, wanted)
        said = messages.transcript(changes.pop("messages", []), "values.messages").everything
        with branches.taking_part(conversation, self.member):
            branch = branches.go_back(*place_in(conversation, wanted), by=self.member)
            path = [*history.read(branch)]
            branch, new = named_chats.place(branch, path, said, by=self.member, is_whole=False)
            incoming.add(branch, new, by=self.member)
            if changes:
                values.change(branch, changes, by=self.member)
        name = named_chats.name_of(conversation, self.member)
        return Response({"checkpoint": shapes.checkpoint(name, history.path(branch).last())})


class EarlierState(StateRoute):
    def get(self, request: Request, thread: str, checkpoint: str) -> Response:
        return self.shown(self.thread(thread), {"checkpoint_id": checkpoint})


class StateAt(StateRoute):
    def post(self, request: Request, thread: str) -> Response:
        return self.shown(self.thread(thread), self.body(StateQuery))


class History(LangGraph):
    def get(self, request: Request, thread: str) -> Response:
        return self._page(
            self.thread(thread), base.parsed(HistoryQuery, request.query_params.dict())
        )

    def post(self, request: Request, thread: str) -> Response:
        return self._page(self.thread(thread), self.body(HistoryQuery))

    def _page(self, conversation: Conversation, wanted: Json) -> Response:
        states = States(conversation, self.member)
        found = states.latest_first(number_in(wanted.get("before")))
        if number_in(wanted) is not None:
            found = iter([states.at(*place_in(conversation, wanted))])
        matching = (
            state for state in found if base.contains(state["metadata"], wanted["metadata"])
        )
        page = islice(matching, wanted["limit"])
        return Response([base.selected(state, wanted["select"]) for state in page])
