"""A model-driven step: fit the history into the model's context, then ask for a reply."""

import hashlib
import math
from dataclasses import replace
from datetime import UTC
from itertools import takewhile
from typing import Any

from agentstate.accounts import scope
from agentstate.conversations.history import Step
from agentstate.conversations.messages import Message
from agentstate.core import clock, exact
from agentstate.runtime.calls import masking
from agentstate.runtime.context import effects, outline
from agentstate.runtime.definitions import builtin, outputs
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.drivers import function
from agentstate.runtime.drivers.base import StepLease
from agentstate.runtime.drivers.turns import LeasedTurn
from agentstate.runtime.errors import StepFailed
from agentstate.runtime.llm import attachments, compaction, failures, models, providers
from agentstate.runtime.llm.compaction import Window

MIN_BUDGET = 500
MAX_REFUSALS = 6


def ask(agent: Agent, turn: LeasedTurn, lease: StepLease) -> Message:
    return _Step(agent, turn, lease).reply()


class _Step:
    def __init__(self, agent: Agent, turn: LeasedTurn, lease: StepLease) -> None:
        self.agent, self.turn, self.lease, self.run = agent, turn, lease, lease.run
        self.model, self.payer = models.of(agent), lease.payer
        self.withheld: set[str] = set()  # Files that the provider has refused in this step.
        instructions = self._instructions()
        self.window, has_files = self._read()
        # Stored where those who share the chat can read it, so memories are no part of it.
        self.prompt = {"instructions": instructions, "tools": self._tools(has_files)}
        self.prompt_json = exact.dumps(self.prompt)
        self.budget = self._budget()

    def _budget(self) -> int:
        size = min(self.agent.context_tokens, models.ollama_context_size(self.model) or math.inf)
        return max(MIN_BUDGET, int(size) - compaction.tokens(self.prompt_json))

    def reply(self) -> Message:
        window, refusals = self.window, 0
        while True:
            try:
                fits = window.is_whole and window.tokens <= self.budget
                if fits or not (part := window.oldest_part(self.budget)):
                    reply, sent = self._request(window), min(window.tokens, self.budget)
                    # Ollama tells its size only once this request has loaded the model.
                    self.budget = min(self.budget, self._budget())
                    if sent <= self.budget:
                        return reply
                else:
                    self._summarise(window, part)
            except failures.TooLong as error:  # The model's real limit is lower than the budget.
                self.budget, refusals = min(self.budget, window.tokens) // 2, refusals + 1
                if refusals == MAX_REFUSALS:
                    raise StepFailed("Even shortened, this is too long for the model.") from error
            except failures.Rejected:
                if not (suspects := _suspect_files(window.spoken) - self.withheld):
                    raise
                self.withheld |= suspects
            window, _ = self._read()

    def _instructions(self) -> str:
        agent, extra = self.agent, (self.run.asked_with or {}).get("instructions")
        parts = [
            function.instructions(agent.instructions, self.turn),
            outputs.TOOL in agent.tools and agent.output and outputs.INSTRUCTIONS,
            *(
                f"The MCP server {server.title} says of its tools: {server.instructions}"
                for server in agent.servers
                if server.instructions
            ),
            agent.missing_tools and f"{agent.missing_tools} Say so if the user needs them.",
            any(tool.needs_the_date for tool in agent.tools.values()) and self._today(),
            extra and f"The program that sent the message adds: {extra}",
        ]
        return str(exact.clean("\n\n".join(map(str, filter(None, parts)))))

    def _today(self) -> str:
        """Only the day, since each change to the instructions voids the provider's cache."""
        today = (self.run.replay.at if self.run.replay else clock.now()).astimezone(UTC)
        return f"In UTC, today is {today:%A}, {today.day} {today:%B %Y}."

    def _tools(self, has_files: bool) -> list[dict[str, Any]]:
        given = builtin.memory_tools if self.turn.memory.is_on else ()
        tools = {tool.name: tool for tool in given} | self.agent.offered_tools()
        # From the start, since a new tool would void the cache. But some models take none at all.
        if tools or has_files:
            tools.setdefault(builtin.read_artifact.name, builtin.read_artifact)
        return [
            {"name": name, "description": tool.description, "parameters": tool.parameters.schema}
            for name, tool in tools.items()
        ]

    def _read(self) -> tuple[Window, bool]:
        """The messages to show the model, and whether the chat has any file."""
        tip, memory = self.lease.tip, self.turn.memory
        memory.begin_recall()  # The message is embedded while the history is read.
        with scope.of_organisation(self.run.organisation_id, atomic=False):
            about, window = (
                outline.of(tip.branch),
                Window.at(tip.branch, tip.position, tip.in_memory),
            )
            unseen = [*self.turn.effects] if about.may_hide_effects else []
            unseen += self._waiting() if about.is_forked else []
        window = window.with_notes(unseen, memory.given_since(window.first))
        abilities, size = models.abilities(self.model), self.agent.context_tokens
        refused = self.withheld | {
            file
            for told in (message.provider or {} for message in window.spoken)
            if told.get("refused_by") == self.model.model_name
            for file in told["refused"]
        }
        spoken = attachments.shown(self.run.conversation, window.spoken, abilities, size, refused)
        return window.saying(spoken), about.has_files

    def _waiting(self) -> list[effects.PastEffect]:
        """Calls waiting on other branches.

        Without them the model would say "not paid" too early.
        """
        tip, replay = self.lease.tip, self.run.replay
        waiting = effects.waiting_elsewhere(tip.branch, at=replay.at if replay else clock.now())
        return [action.unmasked(tip.masks) for action in waiting]

    def _request(self, window: Window) -> Message:
        reply = providers.request(
            self.agent,
            [*map(self.lease.tip.masks.unmask_message, window.messages(self.budget))],
            instructions=str(self.prompt["instructions"]),
            payer=self.payer,
            tools=self.prompt["tools"],  # type: ignore[arg-type]
            cache=True,
            draft=masking.draft_for(self.agent, self.lease.tip.masks, self.lease.new_draft()),
            unless=self.lease.lost,
        )
        # With these two, the checkpoint's page can show again what the model was sent.
        told: dict[str, Any] = {"prompt": self._keep_prompt(), "budget": self.budget}
        if self.withheld:
            told |= {"refused": sorted(self.withheld), "refused_by": self.model.model_name}
        note = f"{attachments.problems(_unanswered(window.spoken))} {reply.note}".strip()
        return replace(reply, provider=(reply.provider or {}) | told, note=note)

    def _keep_prompt(self) -> str:
        conversation = self.run.conversation
        digest = hashlib.sha256(self.prompt_json.encode()).hexdigest()[:32]
        if self.run.replay:
            return digest
        with scope.of_organisation(conversation.organisation_id, atomic=False):
            if not conversation.prompts.filter(digest=digest).exists():
                with self.lease.fenced(is_news=False):
                    conversation.prompts.get_or_create(
                        digest=digest, defaults={"body": self.prompt, **conversation.ownership}
                    )
        return digest

    def _summarise(self, window: Window, part: list[Step]) -> None:
        lease, run = self.lease, self.run
        instructions, transcript = window.request_to_summarise(part, self.budget)
        reply = providers.request(
            self.agent,
            [transcript],
            instructions=instructions,
            payer=self.payer,
            unless=lease.lost,
        )
        summary = Message("summary", compaction.clip(reply.content or "", self.budget // 4))
        with lease.fenced():
            lease.tip.append(
                summary, run_id=run.pk, agent_version=self.agent.version, covers=part[-1].position
            )
            lease.count_tokens(reply.tokens)


def _unanswered(messages: list[Message]) -> list[Message]:
    return list(takewhile(lambda message: message.role != "assistant", reversed(messages)))[::-1]


def _suspect_files(messages: list[Message]) -> set[str]:
    """The files to drop after a request is rejected: new PDFs, else new images, else all files."""
    new = [file for message in _unanswered(messages) for file in attachments.as_bytes(message)]
    every = [file for message in messages for file in attachments.as_bytes(message)]
    return {file.part_id for file in [file for file in new if file.is_whole_pdf] or new or every}
