from dataclasses import replace
from typing import Any

import pydantic
from ag_ui.core import ResumeEntry, RunAgentInput
from django.db import transaction
from django.http import HttpResponseBase
from rest_framework.request import Request

from agentstate.accounts.models import Member
from agentstate.api.ag_ui import shapes, streaming
from agentstate.api.base import Protocol
from agentstate.api.contents import Transcript
from agentstate.api.feeds import Feed
from agentstate.conversations import branches, history
from agentstate.conversations.models import Branch
from agentstate.core.exact import Json
from agentstate.core.refusals import Conflict, Invalid
from agentstate.http import sse
from agentstate.runtime.definitions import access
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.frontends import incoming, named_chats, pauses, values
from agentstate.runtime.frontends.incoming import Terms
from agentstate.runtime.frontends.pauses import Kind, Pause
from agentstate.runtime.models import Run


class RunAgent(Protocol):
    def post(self, request: Request, name: str) -> HttpResponseBase:
        agent = self.found(access.open_to(self.member).get(name), name)
        asked = _parsed(request.data)
        held = [message.model_dump(by_alias=True) for message in asked.messages]
        transcript = _transcript(held)
        with transaction.atomic():
            run = self._run(agent, asked, transcript)
        opening = streaming.Opening.of(asked, held, run, self.member)
        if run is None:
            return sse.response(streaming.without_a_run(opening))
        feed = Feed(request, run, opening.after, with_earlier_runs=True, with_values=True)
        return sse.response(streaming.stream(feed, opening))

    def _run(self, agent: Agent, asked: RunAgentInput, transcript: Transcript) -> Run | None:
        """The run to stream. A request with no new message streams the thread's latest run."""
        conversation, said = named_chats.find(self.member, asked.thread_id), transcript.said
        if asked.resume:
            return self._resume(self.found(conversation, asked.thread_id).branch, asked.resume)
        if not (said and said[-1].is_from_user):
            return named_chats.latest_run(conversation.branch) if conversation else None
        incoming.check(said, field="messages")
        branch = conversation.branch if conversation else None
        # The same run id with the same message is the same request.
        ids = {"run": asked.run_id, "message": said[-1].message.client_id}
        submission = incoming.submission(self.member, "", said[-1:], ids)
        described = [f"{item.description}: {item.value}" for item in asked.context or []]
        terms = Terms(
            self.member,
            agent,
            replace(submission, key=submission.digest),
            context=_context(asked, branch, self.member),
            instructions="\n\n".join(filter(None, [transcript.instructions, *described])),
        )
        branch = branch or named_chats.start(self.member, asked.thread_id, agent=agent.name).branch
        return named_chats.receive(branch, said, terms, is_whole=True)

    def _resume(self, branch: Branch, entries: list[ResumeEntry]) -> Run:
        """Answer the open interrupts.

        One that is already closed is skipped: it has been answered.
        """
        with branches.taking_part(branch.conversation, self.member):
            open_now = {str(pause.id): pause for pause in pauses.on(branch, self.member)}
            run = named_chats.latest_run(branch)
            for entry in entries:
                if pause := open_now.get(entry.interrupt_id):
                    self._answer(pause, entry)
                elif not (run and pauses.is_known_id(entry.interrupt_id, branch.conversation)):
                    raise Conflict(f"This thread has no interrupt {entry.interrupt_id[:100]}.")
        assert run
        return run

    def _answer(self, pause: Pause, entry: ResumeEntry) -> None:
        match pause.kind, entry.payload:
            case _ if entry.status == "cancelled":
                pauses.give_up(pause, by=self.member)
            case Kind.REVIEW | Kind.WAIT, payload:
                if payload:  # Without one, the client only looks again.
                    pauses.refuse_to_answer(pause)
            case Kind.QUESTION, None:
                raise Invalid("A question's answer is the payload.", field="resume")
            case (Kind.QUESTION, {"answer": answer}) | (Kind.QUESTION, answer):
                pauses.answer(pause, answer, by=self.member)
            case _, True | {"approved": True} as payload:
                edited = payload.get("editedArgs") if isinstance(payload, dict) else None
                pauses.confirm(pause, by=self.member, arguments=edited)
            case _, False | {"approved": False} as payload:
                reason = payload.get("reason") if isinstance(payload, dict) else None
                pauses.decline(pause, by=self.member, reason=str(reason or ""))
            case _:
                raise Invalid('A confirmation takes the payload {"approved": true or false}.')


def _parsed(body: Any) -> RunAgentInput:
    try:
        return RunAgentInput.model_validate(body)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise Invalid(
            f"{'.'.join(map(str, first['loc'])) or 'The body'}: {first['msg']}."
        ) from error


def _transcript(messages: list[Json]) -> Transcript:
    transcript = Transcript(messages, "messages")
    for message, field in transcript.numbered:
        if message["role"] == "tool":
            transcript.add_result(message["toolCallId"], message["content"], field, message["id"])
        elif message["role"] not in shapes.NOT_SPOKEN:
            transcript.add(message["role"], message.get("content"), field, message["id"])
            transcript.add_calls(message.get("toolCalls"), field)
    return transcript


def _context(asked: RunAgentInput, branch: Branch | None, sender: Member) -> Json:
    """The run's context.

    A state that the client changed is passed on for the agent to interpret.
    """
    context = dict(asked.forwarded_props) if isinstance(asked.forwarded_props, dict) else {}
    stored = (
        values.shown_to(sender, branch, history.length(branch)) if branch and asked.state else None
    )
    return context | ({"state": asked.state} if asked.state and asked.state != stored else {})
