"""A model-driven step: fit the history into the model's context, then ask for a reply."""

import hashlib
from dataclasses import replace
from typing import Any

from agentstate.accounts import scope
from agentstate.conversations.messages import Message
from agentstate.conversations.models import Checkpoint
from agentstate.core import exact, prepared
from agentstate.runtime.context import outline
from agentstate.runtime.definitions import builtin
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.drivers.base import Lease
from agentstate.runtime.drivers.turns import LeasedTurn
from agentstate.runtime.errors import StepFailed
from agentstate.runtime.llm import compaction, prompts, providers
from agentstate.runtime.llm.compaction import Window

MIN_BUDGET = 500
MAX_REFUSALS = 6
_IS_KEPT = "SELECT FROM conversations_prompt WHERE conversation_id = $1 AND digest = $2"


def ask(agent: Agent, turn: LeasedTurn, lease: Lease) -> Message:
    with scope.of_organisation(lease.run.organisation_id):
        held = outline.of(lease.tip.branch)
        effects = turn.effects if held.may_hide_effects else []
        window = Window.at(lease.tip.branch, lease.tip.position)
    given = [builtin.read_artifact] if held.has_files else []
    given += builtin.memory_tools if turn.memory.is_on else []
    tools = {tool.name: tool for tool in given} | agent.offered_tools()
    extra = (lease.run.asked_with or {}).get("instructions")
    prompt = {
        "instructions": prompts.instructions(agent, turn.state, effects, extra),
        "tools": [
            {"name": name, "description": tool.description, "parameters": tool.parameters.schema}
            for name, tool in tools.items()
        ],
    }
    # Kept out of `prompt`, which is stored where those who share the chat can read it.
    recalled = prompts.memories(turn.recalled)
    budget = max(
        MIN_BUDGET, agent.context_tokens - compaction.tokens(exact.dumps(prompt) + recalled)
    )
    refusals = 0
    while True:
        try:
            fits = window.is_whole and window.tokens <= budget
            if fits or not (part := window.oldest_part(budget)):
                return _reply(agent, lease, prompt, recalled, window, budget)
            window = _summarise(agent, lease, window, part, budget)
        except providers.TooLong as error:  # The model's real limit is lower than the budget.
            budget, refusals = min(budget, window.tokens) // 2, refusals + 1
            if refusals == MAX_REFUSALS:
                raise StepFailed("Even shortened, this is too long for the model.") from error


def _reply(
    agent: Agent, lease: Lease, prompt: dict[str, Any], recalled: str, window: Window, budget: int
) -> Message:
    messages = window.messages(budget)
    reply = providers.request(
        agent,
        messages,
        instructions="\n\n".join(filter(None, [prompt["instructions"], recalled])),
        tools=prompt["tools"],
        draft=lease.new_draft(),
        unless=lease.lost,
    )
    # With these two, the checkpoint's page can show again what the model was sent.
    digest = hashlib.sha256(exact.dumps(prompt).encode()).hexdigest()[:32]
    _keep(prompt, digest, lease)
    return replace(reply, provider=(reply.provider or {}) | {"prompt": digest, "budget": budget})


def _keep(prompt: dict[str, Any], digest: str, lease: Lease) -> None:
    conversation = lease.run.conversation
    with scope.of_organisation(conversation.organisation_id):
        if not prepared.rows(_IS_KEPT, conversation.pk, digest):
            with lease.fenced():
                conversation.prompts.get_or_create(
                    digest=digest, defaults={"body": prompt, **conversation.ownership}
                )


def _summarise(
    agent: Agent, lease: Lease, window: Window, part: list[Checkpoint], budget: int
) -> Window:
    instructions, transcript = window.request_to_summarise(part, budget)
    reply = providers.request(agent, [transcript], instructions=instructions, unless=lease.lost)
    summary = Message("summary", compaction.clip(reply.content or "", budget // 4))
    with lease.fenced():
        lease.tip.append(
            summary, run_id=lease.run.pk, agent_version=agent.version, covers=part[-1].position
        )
        lease.count_tokens(reply.tokens)
        return Window.at(lease.tip.branch, lease.tip.position)
