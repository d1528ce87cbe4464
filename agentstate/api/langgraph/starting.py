"""What a request to create a run does: send a message, go back, or resume."""

from typing import Any

from rest_framework import serializers

from agentstate.accounts.models import Member
from agentstate.api.langgraph import interrupts, messages, states, streaming
from agentstate.api.langgraph.base import choice, document
from agentstate.api.wire import Document, Text
from agentstate.conversations import branches, history
from agentstate.conversations.models import Branch, Conversation
from agentstate.core.exact import Json
from agentstate.core.refusals import Conflict, Invalid
from agentstate.runtime.definitions import access
from agentstate.runtime.engine import retrying, run_queue, stopping
from agentstate.runtime.engine.idempotency import Submission
from agentstate.runtime.frontends import assistants, incoming, named_chats, pauses
from agentstate.runtime.frontends.incoming import Said, Terms
from agentstate.runtime.models import Assistant, Run

_RESERVED = ("__", "checkpoint", "thread_id", "langgraph_")  # Beginnings of keys in `configurable`.


class NewRun(states.AtCheckpoint):
    assistant_id = Text()
    input = Document(max_length=16 * 2**20, default=dict)
    command = document()
    config, context, metadata = document(), document(), document()  # type: ignore[assignment]
    stream_mode = streaming.Modes(default=["values"])
    stream_subgraphs = serializers.BooleanField(default=False)
    multitask_strategy = choice("enqueue", "reject", "interrupt")
    if_not_exists = choice("reject", "create")
    on_completion = choice("keep", "delete")
    # These change nothing: each step is saved, a stream can be joined again, and one that is
    # dropped never stops its run.
    on_disconnect = choice("continue", "cancel")
    durability = choice("sync", "async", "exit")
    stream_resumable = serializers.BooleanField(required=False)
    checkpoint_during = serializers.BooleanField(required=False)


class Starter:
    """Starts a run from a request. The constructor makes the checks that do not need the thread."""

    def __init__(self, wanted: Json, assistant: Assistant, member: Member, key: str) -> None:
        self.wanted, self.assistant, self.by = wanted, assistant, member
        self.agent = access.require(member, assistant.settings["graph_id"])
        self.input = dict(wanted["input"])
        transcript = messages.transcript(self.input.pop("messages", []), "input.messages")
        self.said: list[Said] = transcript.said
        if not wanted["command"] and (self.said or self.input):
            incoming.check(self.said, field="input.messages")
        self.terms = self._terms(transcript.instructions, key)

    def start(self, conversation: Conversation) -> Run:
        with branches.taking_part(conversation, self.by) as conversation:
            current = branches.current(conversation)
            if earlier := self.terms.submission.earlier_run(conversation):
                return earlier
            if self.wanted["command"]:
                return self._obey(current, self.wanted["command"])
            if not self.said and states.number_in(self.wanted) is None:
                return self._go_on(current)
            self._make_way(current)
            branch = self._branch(conversation)
            self._note_assistant(conversation)
            if any(sent.message.client_id for sent in self.said):
                return named_chats.receive(branch, self.said, self.terms, is_whole=False)
            if self.said:  # With no ids, none of them can be in the chat already.
                return incoming.send(branch, self.said, self.terms)
            if run_queue.unfinished(branch, 1):
                return self._go_on(branch)
            if not history.length(branch):
                raise Invalid("There is no message to go on from.", field="input")
            return incoming.go_on(branch, self.terms)

    def _terms(self, instructions: str, key: str) -> Terms:
        wanted, saved = self.wanted, self.assistant.settings
        configurable = _configurable(saved["config"]) | _configurable(wanted["config"])
        context = configurable | saved["context"] | wanted["context"]
        asked_with = {name: wanted[name] for name in ("metadata", "multitask_strategy")}
        asked_with |= {name: wanted[name] for name in ("stream_mode", "stream_subgraphs")}
        asked_with["assistant_id"] = str(self.assistant.key)
        if self.agent.graph:
            modes = streaming.modes_for_graph(wanted["stream_mode"])
            for_graph = {"input": self.input, "configurable": configurable, "stream_mode": modes}
            asked_with["graph"] = for_graph
        else:
            context |= self.input
        request = {name: wanted[name] for name in ("input", "command", "checkpoint", "context")}
        submission = Submission(self.by, key, None, request)
        return Terms(self.by, self.agent, submission, context, asked_with, instructions)

    def _make_way(self, branch: Branch) -> None:
        if (strategy := self.wanted["multitask_strategy"]) == "enqueue":
            return
        waiting = run_queue.unfinished(branch)
        is_answer = any(pause.kind == pauses.Kind.QUESTION for pause in pauses.on(branch, self.by))
        if waiting and strategy == "reject" and not is_answer:
            raise Conflict("This thread has a run that has not ended.")
        for run in reversed(waiting) if strategy == "interrupt" and not is_answer else []:
            stopping.stop(run, by=self.by)

    def _branch(self, conversation: Conversation) -> Branch:
        if states.number_in(self.wanted) is None:
            return conversation.branch
        branch, position = states.place_in(conversation, self.wanted)
        if branch.pk == conversation.current_branch_id and position == history.length(branch):
            return branch
        if self.said and any(
            checkpoint.message.calls for checkpoint in history.read(branch, position, position)
        ):
            # The client last looked while a call was waiting. What came of it is not to be cut off.
            position = history.length(branch)
        return branches.go_back(branch, position, by=self.by)

    def _note_assistant(self, conversation: Conversation) -> None:
        name = str(self.assistant.key)
        usual = str(assistants.key_of(self.agent.name))
        noted = (conversation.metadata or {}).get("assistant_id", usual)
        if noted != name and conversation.owner_id == self.by.pk:
            named_chats.add_metadata(conversation, {"assistant_id": name}, by=self.by)

    def _obey(self, branch: Branch, command: Json) -> Run:
        latest, waits = named_chats.latest_run(branch), pauses.on(branch, self.by)
        given = {name: value for name, value in command.items() if value is not None}
        if latest and given.get("goto") in ("__end__", ["__end__"]):
            stopping.stop(latest, by=self.by)
            return latest
        if unknown := [name for name in given if name != "resume" and given[name]]:
            raise Invalid(f"'command.{unknown[0][:100]}' is not supported.", field="command")
        if "resume" not in given or self.said or self.input:
            raise Invalid("A command needs 'resume', and comes without input.", field="command")
        if waits:
            interrupts.resume(waits, given["resume"], by=self.by)
        elif not (latest and incoming.has_acted(latest)):
            raise Invalid("This thread is not interrupted, so there is nothing to resume.")
        assert latest
        return latest  # If it was answered already, the client gets what has come of that.

    def _go_on(self, branch: Branch) -> Run:
        """Handle a request with no input: pass a breakpoint, retry a failed run, or
        join the run."""
        if not (latest := named_chats.latest_run(branch)):
            raise Invalid("'input.messages' must have a user's message.", field="input")
        for pause in pauses.on(branch, self.by):
            if pause.is_own and pause.request and pause.request.is_graph_breakpoint:
                pauses.confirm(pause, by=self.by)
        retrying.require_not_undone(latest)
        if latest.finished_at and retrying.can_retry(latest):
            retrying.retry(latest, by=self.by)
        return latest


def _configurable(config: Json) -> dict[str, Any]:
    given = config.get("configurable") or {}
    if not isinstance(given, dict):
        raise Invalid("'config.configurable' must be an object.", field="config")
    return {name: value for name, value in given.items() if not name.startswith(_RESERVED)}
