from typing import Any

from django.db import transaction
from django.http import HttpResponseBase
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.api.feeds import Feed
from agentstate.api.openai import parsing, shapes, streaming
from agentstate.api.openai.base import OpenAi
from agentstate.conversations import access, branches, history
from agentstate.core.exact import Json
from agentstate.core.refusals import Invalid
from agentstate.http import sse
from agentstate.http.waiting import LateJson
from agentstate.runtime.control import editing
from agentstate.runtime.engine import stopping
from agentstate.runtime.frontends import deletions, histories, incoming, pauses
from agentstate.runtime.frontends.incoming import Said, Terms
from agentstate.runtime.models import Run

_DELIVERY = {"stream", "background"}  # A retry may ask for its answer in another way.
_TEXTS = ["model", "instructions", "previous_response_id", "truncation"]
_TEXTS += ["user", "safety_identifier", "prompt_cache_key", "prompt_cache_retention"]


class StreamQuery(serializers.Serializer):
    stream = serializers.BooleanField(default=False)
    starting_after = serializers.IntegerField(min_value=-1, default=-1)


class ResponseRoute(OpenAi):
    def run(self, name: Any) -> Run:
        run = Run.objects.filter(pk=parsing.id_in(name, "resp")).first()
        run = self.found(None if run and deletions.is_deleted(run) else run, name)
        access.open_for(self.member, run.conversation)
        return run

    def shown(self, run: Run) -> Json:
        shown = self.visibility(run.conversation_id).of_checkpoints(run.checkpoints())
        return shapes.response_so_far(run, shown, pauses.of(run, self.member))


class Responses(ResponseRoute):
    def post(self, request: Request) -> HttpResponseBase:
        asked = parsing.parameters(
            request.data,
            **dict.fromkeys(_TEXTS, (str,)),
            **dict.fromkeys(["stream", "background"], (bool,)),
            input=(str, list),
            include=(list,),
            conversation=(str, dict),
            metadata=(dict,),
        )
        if asked.get("truncation", "auto") not in {"auto", "disabled"}:
            raise Invalid("'truncation' is 'auto' or 'disabled'.", field="truncation")
        with transaction.atomic():
            run, after = self._start(asked.pop("input", []), asked)
        feed = Feed(request, run, after or 0, with_earlier_runs=after is not None)
        if asked.get("stream"):
            return sse.response(streaming.stream(feed))
        if asked.get("background"):
            return Response(shapes.response(run, []))
        return LateJson(streaming.whole(feed, shapes.response(run, [], "in_progress")))

    def _start(self, given: Any, asked: Json) -> tuple[Run, int | None]:
        """Start a run. Also returns where its output starts, if it has earlier runs' messages
        before it.
        """
        agent, transcript = self.agent(asked), parsing.transcript(given, "input", self.member)
        if decided := parsing.decisions(given):
            return self._decide(decided), None
        if asked.get("instructions") and agent.runs_own_code:
            raise Invalid(f"{agent.name} takes no 'instructions'.", field="instructions")
        incoming.check(said := transcript.said, field="input")
        told = "\n\n".join(filter(None, [asked.get("instructions"), transcript.instructions]))
        rest = {name: value for name, value in asked.items() if name not in _DELIVERY}
        rest |= {"instructions": told} if told else {}
        submission = incoming.submission(self.member, self.idempotency_key, said, rest)
        is_stateless = not asked.keys() & {"conversation", "previous_response_id"}
        is_history = is_stateless and isinstance(given, list)
        asked_with = asked | ({"is_history": True} if is_history else {})
        terms = Terms(self.member, agent, submission, asked_with=asked_with, instructions=told)
        if not is_stateless:
            return self._go_on(asked, said, terms), None
        # Text alone is no history: the same text again is another request, unless a client says so.
        is_retry = self.is_client_retry or (None if is_history else False)
        exchange = histories.receive(said, terms, self.speaker(asked, told), is_retry=is_retry)
        return exchange.run, exchange.reply_after

    def _go_on(self, asked: Json, said: list[Said], terms: Terms) -> Run:
        previous = None
        match asked:
            case {"conversation": _, "previous_response_id": _}:
                raise Invalid(
                    "Give 'conversation' or 'previous_response_id'.", field="conversation"
                )
            case {"conversation": {"id": name}} | {"conversation": name}:
                conversation = self.conversation(name)
            case _:
                conversation = (previous := self.run(asked["previous_response_id"])).conversation
        with branches.taking_part(conversation, self.member):  # A retry may overtake its request.
            if sent := terms.submission.earlier_run(conversation):
                return sent
            if self.is_client_retry and (sent := terms.submission.latest_alike(conversation)):
                return sent
            self.speaker(asked, terms.instructions).join(conversation)
        branch = (
            editing.after_run(previous, by=self.member)
            if previous
            else branches.current(conversation)
        )
        return incoming.send(branch, said, terms)

    def _decide(self, decided: dict[Any, tuple[bool, str]]) -> Run:
        for request_id, (is_approved, reason) in decided.items():
            run, pause = self.found(pauses.by_request(request_id, self.member), request_id)
            if pause is None:
                continue  # Decided already: this is a retry, or it was done in the chat's page.
            if is_approved:
                pauses.confirm(pause, by=self.member)
            else:
                pauses.decline(pause, by=self.member, reason=reason)
        return run


class OneResponse(ResponseRoute):
    def get(self, request: Request, name: str) -> HttpResponseBase:
        run, wanted = self.run(name), self.query(StreamQuery)
        if wanted["stream"]:
            return sse.response(streaming.stream(Feed(request, run), wanted["starting_after"]))
        return Response(self.shown(run))

    def delete(self, request: Request, name: str) -> Response:
        deletions.delete_run(self.run(name), by=self.member)
        return Response({"id": name, "object": "response.deleted", "deleted": True})


class Cancellation(ResponseRoute):
    def post(self, request: Request, name: str) -> Response:
        stopping.stop(run := self.run(name), by=self.member)
        if run.status in {"completed", "failed"}:
            raise Invalid(f"Cannot cancel a {run.status} response.")
        return Response(self.shown(run))


class InputItems(ResponseRoute):
    def get(self, request: Request, name: str) -> Response:
        run = self.run(name)
        first = run.checkpoints().first()
        given = history.path(run.branch, 1, first.position) if first else []
        shown = self.visibility(run.conversation_id).of_checkpoints(given)
        return self.item_page([item for _, item in shapes.items(shown)])
