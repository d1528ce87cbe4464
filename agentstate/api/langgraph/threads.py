import uuid
from datetime import timedelta
from itertools import chain
from typing import Any

from django.db import transaction
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.api.langgraph import base, shapes
from agentstate.api.langgraph.base import LangGraph, choice, document
from agentstate.api.wire import Text
from agentstate.conversations import history, library
from agentstate.conversations.models import Conversation
from agentstate.core.exact import Json
from agentstate.core.refusals import Conflict
from agentstate.runtime.frontends import copies, named_chats, values
from agentstate.runtime.privacy import retention

_COLUMNS = dict.fromkeys(["updated_at", "state_updated_at", "status"], "updated_at")
_COLUMNS |= {"created_at": "created_at", "thread_id": "id"}


class Lifetime(serializers.Serializer):
    ttl = serializers.FloatField(min_value=1 / 60, max_value=10**7)  # Minutes.
    strategy = choice("delete")


class ThreadChanges(serializers.Serializer):
    metadata = document()


class NewThread(ThreadChanges):
    thread_id = Text(required=False)
    if_exists = choice("raise", "do_nothing")
    ttl = Lifetime(required=False)


class ThreadSearch(base.SearchFields):
    ids = serializers.ListField(child=Text(), max_length=1000, required=False)
    status = choice("idle", "busy", "interrupted", "error", has_default=False)
    sort_by = choice(*_COLUMNS)


class Pruning(serializers.Serializer):
    thread_ids = serializers.ListField(child=Text(), max_length=1000)
    strategy = choice("delete")


class ThreadRoute(LangGraph):
    def values_of(self, conversation: Conversation) -> Json:
        path = self.visibility(conversation.pk).of_checkpoints(
            history.read(branch := conversation.branch)
        )
        return shapes.values(path, values.shown_to(self.member, branch, len(path)))

    def shown(self, conversation: Conversation) -> Response:
        return Response(shapes.thread(conversation, self.member, self.values_of(conversation)))

    def matching(self, wanted: Json) -> list[uuid.UUID]:
        """The ids of the member's matching threads. Metadata has no index, so Python filters it."""
        is_reversed, column = wanted["sort_order"] == "desc", _COLUMNS[wanted["sort_by"]]
        own = self.member.conversations.order_by(f"-{column}" if is_reversed else column, "id")
        if "ids" in wanted:
            named = (named_chats.ids_for(self.member, name) for name in wanted["ids"])
            own = own.filter(pk__in=[*chain.from_iterable(named)])
        found = [
            pk
            for pk, agent, notes in own.values_list("pk", "agent", "metadata")
            if base.contains(shapes.thread_metadata(agent, notes), wanted["metadata"])
        ]
        if not (wanted["status"] or wanted["sort_by"] == "status"):
            return found
        statuses = dict.fromkeys(found, "idle") | {
            run.conversation_id: shapes.thread_status(run, is_paused)
            for run, is_paused in named_chats.unsettled_runs(own)
        }
        found = [pk for pk in found if statuses[pk] == (wanted["status"] or statuses[pk])]
        if wanted["sort_by"] == "status":
            found.sort(key=statuses.__getitem__, reverse=is_reversed)
        return found


class Threads(ThreadRoute):
    def post(self, request: Request) -> Response:
        wanted = self.body(NewThread)
        name = wanted.get("thread_id")
        if name and (existing := named_chats.find(self.member, name)):
            if wanted["if_exists"] == "raise":
                raise Conflict(f"There is a thread {name} already.")
            return self.shown(existing)
        terms: dict[str, Any] = {"agent": "", "metadata": wanted["metadata"]}
        if "ttl" in wanted:
            terms["lifetime"] = timedelta(minutes=wanted["ttl"]["ttl"])
        if name:
            return self.shown(named_chats.start(self.member, name, **terms))
        return self.shown(library.start(self.member, **terms))


class SearchThreads(ThreadRoute):
    def post(self, request: Request) -> Response:
        wanted = self.body(ThreadSearch)
        ids, end = self.matching(wanted), wanted["offset"] + wanted["limit"]
        page = filter(None, map(library.find, ids[wanted["offset"] : end]))
        shown = [
            base.selected(self._listed(conversation, wanted), wanted["select"])
            for conversation in page
        ]
        return Response(shown, headers=base.pagination(len(ids), end))

    def _listed(self, conversation: Conversation, wanted: Json) -> Json:
        """A thread as listed.

        For one in cold storage, the title stands in for the first message.
        """
        state: Json = {"messages": [{"type": "human", "content": conversation.title}]}
        if not conversation.cold_file and "values" in (wanted["select"] or ["values"]):
            state = self.values_of(conversation)
        return shapes.thread(conversation, self.member, state)


class CountThreads(ThreadRoute):
    def post(self, request: Request) -> Response:
        return Response(len(self.matching(self.body(ThreadSearch))))


class Prune(ThreadRoute):
    def post(self, request: Request) -> Response:
        named = (named_chats.find(self.member, name) for name in self.body(Pruning)["thread_ids"])
        found = {conversation.pk: conversation for conversation in named if conversation}
        with transaction.atomic():
            for pk in sorted(found):
                retention.delete(found[pk], by=self.member)
        return Response({"pruned_count": len(found)})


class OneThread(ThreadRoute):
    def get(self, request: Request, thread: str) -> Response:
        return self.shown(self.thread(thread))

    def patch(self, request: Request, thread: str) -> Response:
        conversation = self.thread(thread)
        named_chats.add_metadata(conversation, self.body(ThreadChanges)["metadata"], by=self.member)
        return self.shown(conversation)

    def delete(self, request: Request, thread: str) -> Response:
        retention.delete(self.thread(thread), by=self.member)
        return Response(status=204)


class Copy(ThreadRoute):
    def post(self, request: Request, thread: str) -> Response:
        if not self.visibility((original := self.thread(thread)).pk).is_whole:
            self.member.refuse_customer("copy a chat whose agent hides some of its work")
        return self.shown(copies.copy(original, by=self.member))
