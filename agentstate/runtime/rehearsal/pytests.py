"""Writes a chat's current branch as a test for `agentstate.testing`."""

import copy
import re
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from agentstate.conversations import cold, history
from agentstate.conversations.changes import lock, record_change
from agentstate.conversations.masks import MASK, masks_in
from agentstate.conversations.messages import Message
from agentstate.conversations.models import Branch, Checkpoint, Conversation
from agentstate.conversations.states import difference
from agentstate.core.refusals import Invalid
from agentstate.runtime.definitions import builtin
from agentstate.runtime.definitions.agents import Agent, SubAgent
from agentstate.runtime.models import RunStatus
from agentstate.runtime.rehearsal.recordings import RecordedCall, entries_of
from agentstate.runtime.transitions import CallStatus

_DECIDED = {CallStatus.SUCCEEDED, CallStatus.FAILED, CallStatus.REJECTED}


class _CannotGoOn(Exception):
    """The rest of the chat is not in the test. The message says why."""


@dataclass
class _Parts:
    """Python source, a line each."""

    script: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    body: list[str] = field(default_factory=list)
    outcomes: list[str] = field(default_factory=list)


def write(conversation: Conversation, agent: Agent, module: str, name: str) -> tuple[str, str]:
    """The test's source, and why it ends early if it does. The agent is `name` in `module`."""
    cold.thaw(lock(conversation.pk))
    writer, why = _Writer(conversation, agent), ""
    try:
        writer.follow(conversation.branch, agent)
    except _CannotGoOn as reason:
        why = str(reason)
    if not (parts := writer.at_rest).body:
        raise Invalid(f"This chat has no whole turn to make a test of. {why}".strip())
    record_change("conversation.made_a_test", conversation, None)
    return _source(parts, conversation, module, name, writer.is_scripted), why


class _Writer:
    def __init__(self, conversation: Conversation, agent: Agent) -> None:
        self.entries = entries_of(conversation)
        self.runs = conversation.runs.in_bulk()
        said = history.messages(conversation.branch)
        asks_a_model = not all(reached.runs_own_code for reached in agent.with_sub_agents())
        self.is_scripted = asks_a_model or any(message.provider for message in said)
        self.parts = _Parts()
        self.at_rest = _Parts()  # As they were when the agent last needed no further reply.
        self._awaits_answer = False

    def follow(self, branch: Branch, agent: Agent) -> None:
        path = history.read(branch)
        for checkpoint, following in zip_longest(path, path[1:]):
            message = checkpoint.message
            if message.role == "state" and not checkpoint.run_id:
                raise _CannotGoOn("Its state was edited by hand.")
            if message.role == "user" and not branch.caller_id:
                self._send(checkpoint)
            elif message.role == "assistant":
                if not (self._awaits_answer or self.parts.body):
                    raise _CannotGoOn("It does not begin with a user's message.")
                if self.is_scripted and not (branch.caller_id and agent.runs_own_code):
                    self.parts.script.append(_reply(message))
                self._calls(checkpoint, path[checkpoint.position :], branch, agent)
                is_last = not following or following.message.role != "assistant"
                if not (message.calls or branch.caller_id) and (is_last or self.is_scripted):
                    self._answer(checkpoint)

    def _send(self, said: Checkpoint) -> None:
        if self._awaits_answer:
            raise _CannotGoOn("A turn did not reach its answer.")
        if said.message.attachments:
            raise _CannotGoOn("A message has files.")
        run = self.runs.get(said.run_id)
        context = f", context={_literal(run.context)}" if run and run.context else ""
        self.parts.body += ["", f"chat.send({_literal(said.message.content or '')}{context})"]
        self._awaits_answer = True

    def _answer(self, reply: Checkpoint) -> None:
        run = self.runs.get(reply.run_id)
        if not self._awaits_answer or (run and run.status != RunStatus.COMPLETED):
            raise _CannotGoOn("A turn does not end with one answer.")
        self.parts.body.append('assert chat.status == "completed"')
        if not masks_in(text := reply.message.content):
            self.parts.body.append(f"assert chat.messages[-1].content == {_literal(text)}")
        self.at_rest, self._awaits_answer = copy.deepcopy(self.parts), False

    def _calls(self, asking: Checkpoint, later: list[Checkpoint], on: Branch, agent: Agent) -> None:
        results = [
            checkpoint
            for checkpoint in later[: len(asking.message.calls)]
            if checkpoint.message.role == "tool"
        ]
        calls = [
            RecordedCall(call, result, self.entries.get((holder, asking.position + number)))
            for number, call in enumerate(asking.message.calls, start=1)
            for result in [results[number - 1] if number <= len(results) else None]
            for holder in [result.branch_id if result else asking.branch_id]
        ]
        is_decided = False
        for recorded in calls:
            tool = agent.find_tool(recorded.call.tool)
            if (
                recorded.approval and not is_decided
            ):  # Their requests are filed, and decided, together.
                self._decide([other for other in calls if other.approval])
                is_decided = True
            elif (
                not recorded.entry and tool and tool.approval
            ):  # An import says nothing of approvals.
                self.parts.body.append("chat.approve()")
            if recorded.outcome not in _DECIDED or not recorded.result:
                raise _CannotGoOn(f"A call's outcome is {recorded.outcome}.")
            if isinstance(tool, SubAgent) and recorded.has_run:
                self._task(recorded.result, tool.agent)
            elif recorded.has_run:
                self._result(recorded, recorded.result, on)
            if not on.caller_id:
                self.parts.outcomes.append(_literal((recorded.call.tool, str(recorded.outcome))))

    def _decide(self, calls: list[RecordedCall]) -> None:
        body = self.parts.body
        body.append('assert chat.status == "waiting"')
        if any(recorded.outcome == CallStatus.PENDING for recorded in calls):
            self.at_rest = copy.deepcopy(self.parts)
            raise _CannotGoOn("A request has no decision yet.")
        if len({recorded.outcome == CallStatus.REJECTED for recorded in calls}) > 1:
            raise _CannotGoOn("Some calls of one message were approved, and others rejected.")
        entry, result = calls[0].entry, calls[0].result
        assert result
        if entry and entry.approval and entry.confirmation and not entry.confirms_repeat:
            body += ["chat.approve()  # The user confirms.", 'assert chat.status == "waiting"']
        reason = (result.message.content or "").partition(" Reason: ")[2]
        is_rejected = calls[0].outcome == CallStatus.REJECTED
        body.append(f"chat.reject({_literal(reason)})" if is_rejected else "chat.approve()")

    def _task(self, result: Checkpoint, agent: Agent) -> None:
        tasks = Branch.objects.filter(caller=result.branch_id, call_position=result.position)
        if not (task := tasks.first()):
            raise _CannotGoOn(f"The chat has no transcript of the sub-agent {agent.name}.")
        self.follow(task, agent)

    def _result(self, recorded: RecordedCall, result: Checkpoint, branch: Branch) -> None:
        said, asked = result.message, recorded.call.data
        if recorded.call.tool == builtin.ask_user.name:
            self.parts.body += ["assert chat.question", f"chat.send({_literal(said.content)})"]
        elif recorded.call.tool == builtin.wait_for_event.name:
            self.parts.body.append(
                f"chat.deliver({_literal(asked['name'])}, {_literal(said.data)})"
            )
        elif recorded.call.tool != builtin.sleep.name:
            given = [_literal(value) for value in (recorded.call.tool, asked, said.content or "")]
            states = (history.state_at(branch, result.position - back) for back in (1, 0))
            if result.state_change and (changes := difference(*states)):
                given.append(f"state={_literal({key: new for key, _, new in changes})}")
            given += ["failed=True"] if recorded.outcome == CallStatus.FAILED else []
            self.parts.results.append(f"Result({', '.join(given)})")


def _reply(message: Message) -> str:
    calls = [f"Call({_literal(call.tool)}, {_literal(call.data)})" for call in message.calls]
    if not calls:
        return _literal(message.content or "")
    return f"Reply({_literal(message.content)}, [{', '.join(calls)}])"


def _literal(value: Any) -> str:
    """What people and models wrote stays data. A mask becomes a made-up value."""
    return MASK.sub(lambda found: f"sensitive-{found[0][-13:-1]}", repr(value))


def _source(parts: _Parts, chat: Conversation, module: str, name: str, is_scripted: bool) -> str:
    def listed(items: list[str], indent: str = "") -> str:
        return "\n".join(["[", *(f"{indent}    {item}," for item in items), f"{indent}]"])

    title = "_".join(re.findall("[a-z0-9]+", chat.title.lower().replace("'", ""))[:8]) or "chat"
    has_calls = any(line.startswith("Reply(") for line in parts.script)
    lines = [
        f'"""Made from the chat {chat.pk}. Its tools give their recorded results."""\n',
        *(["from agentstate import Call, Reply"] if has_calls else []),
        *(["from agentstate.testing import Result\n"] if parts.results else []),
        *([f"SCRIPT = {listed(parts.script)}"] if is_scripted else []),
        f"RESULTS = {listed(parts.results)}\n\n",
        f"def test_{title}(agentstate):",
        f"    from {module} import {name}  # Here, since the fixture sets Django up.\n",
        f"    chat = agentstate.chat({name}, {'SCRIPT, ' if is_scripted else ''}results=RESULTS)",
        *(f"    {line}".rstrip() for line in parts.body),
        '\n    calls = [(one.tool, one.outcome) for one in chat.messages if one.role == "tool"]',
        f"    assert calls == {listed(parts.outcomes, '    ')}\n",
    ]
    return "\n".join(lines)
