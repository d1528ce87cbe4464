"""LangGraph's runs. A resumed run keeps its id, because here it has only been waiting."""

from itertools import islice
from typing import TypeVar
from urllib.parse import quote, urlencode
from uuid import UUID

from django.db import transaction
from django.http import HttpResponseBase
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.api.feeds import Feed
from agentstate.api.langgraph import base, shapes
from agentstate.api.langgraph.base import LangGraph, choice
from agentstate.api.langgraph.starting import NewRun, Starter
from agentstate.api.langgraph.streaming import Modes, Place, Stream, modes_for_graph
from agentstate.conversations import branches, history, library
from agentstate.conversations.models import Conversation
from agentstate.core import exact
from agentstate.core.exact import Json
from agentstate.core.refusals import Invalid
from agentstate.http import sse
from agentstate.http.waiting import LateJson
from agentstate.runtime.definitions import registry
from agentstate.runtime.engine import stopping
from agentstate.runtime.frontends import deletions, named_chats, values
from agentstate.runtime.models import Run
from agentstate.runtime.reporting import live

Answer = TypeVar("Answer", bound=HttpResponseBase)

MAX_BATCH = 100


class RunQuery(base.Page):
    status = choice(
        "pending", "running", "interrupted", "success", "error", "timeout", has_default=False
    )


class Cancellation(serializers.Serializer):
    action = choice("interrupt")  # Not "rollback": nothing that has run is undone.


class Cancellations(serializers.Serializer):
    thread_id = serializers.CharField(required=False)
    run_ids = serializers.ListField(child=serializers.UUIDField(), required=False)
    status = choice("pending", "running", "all", has_default=False)


class RunRoute(LangGraph):
    def run(self, thread: str, run: UUID) -> Run:
        found = self.thread(thread).runs.filter(pk=run, parent=None).first()
        return self.found(None if found and deletions.is_deleted(found) else found, run)

    @transaction.atomic
    def start(self, wanted: Json, thread: str | None, key: str) -> tuple[Run, Place]:
        """Start or resume a run. Returns it, and the place from which its stream should begin."""
        starter = Starter(wanted, self.assistant(wanted["assistant_id"]), self.member, key)
        conversation = self._thread_for(wanted, thread, starter.agent.name, key)
        if starter.said:
            run = starter.start(conversation)
            return run, Place(run.start, live.NO_EVENT)
        before = branches.current(conversation)
        waiting, length = named_chats.latest_run(before), history.length(before)
        event = live.last_event(waiting.pk) if waiting else live.NO_EVENT
        run = starter.start(conversation)
        if run == waiting and not run.finished_at:
            return run, Place(length, event)
        return run, Place(run.start, live.NO_EVENT)

    def streamed(
        self, run: Run, place: Place, modes: list[str], *, is_first: bool
    ) -> HttpResponseBase:
        stream, feed = self._follow(run, place, modes)
        is_joined = self.request.method == "GET"
        response = sse.response(stream.lines(feed, is_first=is_first, is_joined=is_joined))
        query = urlencode({"stream_mode": exact.dumps(modes)})
        return self.located(response, run, f"/stream?{query}")

    def joined(self, run: Run) -> HttpResponseBase:
        stream, feed = self._follow(run, Place(run.start, ""), ["values"])
        return self.located(LateJson(stream.outcomes(feed)), run, "/join")

    def located(self, response: Answer, run: Run, again: str = "") -> Answer:
        """Add the headers from which the SDKs learn the run's id and where to rejoin its stream."""
        name = quote(named_chats.name_of(run.conversation, self.member), safe="")
        response["Content-Location"] = path = f"/threads/{name}/runs/{run.pk}"
        if again:
            response["Location"] = path + again
        return response

    def _follow(self, run: Run, place: Place, modes: list[str]) -> tuple[Stream, Feed]:
        agent, branch = registry.find(run.agent), run.branch
        with_values = not {*modes} <= {"messages", "messages-tuple", "custom", "tools"}
        # Only the other modes send the chat's earlier messages.
        first = 1 if with_values else min(place.position, history.length(branch))
        path = self.visibility(branch.conversation_id).of_checkpoints(
            history.read(branch, first, place.position)
        )
        length = path[-1].position if path else 0
        name, is_graph = (
            named_chats.name_of(run.conversation, self.member),
            bool(agent and agent.graph),
        )
        state = values.shown_to(self.member, branch, length) if with_values else {}
        feed = Feed(
            self.request,
            run,
            length,
            with_graph_drafts=True,
            with_earlier_runs=True,
            with_values=with_values,
            events_after=place.event if is_graph and modes_for_graph(modes) else "",
        )
        return Stream(run, name, modes, is_graph, place, path, state), feed

    def _thread_for(self, wanted: Json, name: str | None, agent: str, key: str) -> Conversation:
        if name is None:
            is_ephemeral = wanted["on_completion"] == "delete"
            return library.start(self.member, agent=agent, key=key, ephemeral=is_ephemeral)
        if wanted["if_not_exists"] == "reject":
            return self.thread(name)
        return named_chats.find(self.member, name) or named_chats.start(
            self.member, name, agent=agent
        )


class NewRuns(RunRoute):
    def post(self, request: Request, thread: str | None = None) -> Response:
        run, _ = self.start(self.body(NewRun), thread, self.idempotency_key)
        return self.located(Response(shapes.run(run, self.member)), run)


class Runs(NewRuns):
    def get(self, request: Request, thread: str) -> Response:
        conversation, wanted = self.thread(thread), self.query(RunQuery)
        latest_first = conversation.runs.filter(parent=None).order_by("-created_at")
        kept = (run for run in latest_first.iterator(100) if not deletions.is_deleted(run))
        shown = (shapes.run(run, self.member) for run in kept)
        matching = (run for run in shown if wanted["status"] in {None, run["status"]})
        page = islice(matching, wanted["offset"], wanted["offset"] + wanted["limit"])
        names = request.query_params.getlist("select")
        return Response([base.selected(run, names) for run in page])


class Batch(RunRoute):
    @transaction.atomic
    def post(self, request: Request) -> Response:
        if not isinstance(request.data, list) or len(request.data) > MAX_BATCH:
            raise Invalid(f"A batch is a list of up to {MAX_BATCH} runs.")
        started = [self.start(base.parsed(NewRun, body), None, "")[0] for body in request.data]
        return Response([shapes.run(run, self.member) for run in started])


class Streaming(RunRoute):
    def post(self, request: Request, thread: str | None = None) -> HttpResponseBase:
        wanted = self.body(NewRun)
        run, place = self.start(wanted, thread, self.idempotency_key)
        return self.streamed(run, place, wanted["stream_mode"], is_first=True)


class Waiting(RunRoute):
    def post(self, request: Request, thread: str | None = None) -> HttpResponseBase:
        return self.joined(self.start(self.body(NewRun), thread, self.idempotency_key)[0])


class OneRun(RunRoute):
    def get(self, request: Request, thread: str, run: UUID) -> Response:
        return Response(shapes.run(self.run(thread, run), self.member))

    def delete(self, request: Request, thread: str, run: UUID) -> Response:
        deletions.delete_run(self.run(thread, run), by=self.member)
        return Response(status=204)


class Join(RunRoute):
    def get(self, request: Request, thread: str, run: UUID) -> HttpResponseBase:
        return self.joined(self.run(thread, run))


class JoinStream(RunRoute):
    def get(self, request: Request, thread: str, run: UUID) -> HttpResponseBase:
        found = self.run(thread, run)
        given = [
            exact.parsed(requested)
            for requested in request.query_params.getlist("stream_mode")
            if requested
        ]
        modes = [mode for requested in given for mode in Modes().to_internal_value(requested)]
        modes = modes or (found.asked_with or {}).get("stream_mode", ["values"])
        reached = Place.parsed(request.headers.get("Last-Event-ID", ""))
        place = reached or Place(found.start, live.NO_EVENT)
        return self.streamed(found, place, modes, is_first=reached is None)


class Cancel(RunRoute):
    def post(self, request: Request, thread: str, run: UUID) -> Response:
        found = self.run(thread, run)
        self.query(Cancellation)
        stopping.stop(found, by=self.member)
        return Response(shapes.run(found, self.member))


class CancelMany(RunRoute):
    def post(self, request: Request) -> Response:
        self.query(Cancellation)
        wanted = self.body(Cancellations)
        if not (wanted["status"] or "run_ids" in wanted):
            raise Invalid("Give 'status' or 'run_ids'.")
        own = Run.objects.filter(sender=self.member, finished_at=None, parent=None, kind="agent")
        if "thread_id" in wanted:
            own = own.filter(conversation=self.thread(wanted["thread_id"]))
        if "run_ids" in wanted:
            own = own.filter(pk__in=wanted["run_ids"])
        statuses = ["pending", "running"] if wanted["status"] == "all" else [wanted["status"]]
        for run in stopping.in_stopping_order(own):
            if not wanted["status"] or shapes.run(run, self.member)["status"] in statuses:
                stopping.stop(run, by=self.member)
        return Response(status=204)
