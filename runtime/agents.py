"""Declaring agents."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Protocol

from django.conf import settings

from conversations.messages import Call, Message
from runtime.reading import read_artifact
from runtime.tools import Tool

if TYPE_CHECKING:
    from pydantic_ai.models import Model

    from runtime.effects import Effect


@dataclass(frozen=True)
class Reply:
    """An agent's next message. The run ends with it unless it has calls or is not `final`."""

    text: str | None = None
    calls: Sequence[Call] = ()
    _: KW_ONLY
    final: bool = True


class Turn(Protocol):
    """What an agent's `step` function sees."""

    state: dict[str, Any]
    """A JSON object. Changes to it are saved with the reply."""

    @property
    def user(self) -> str:
        """The name of the member who sent the message."""

    @property
    def last(self) -> Message:
        """The latest message: the user's, a tool's result, or a reply that was not final."""

    @property
    def messages(self) -> Sequence[Message]:
        """The branch's most recent messages, oldest first."""

    @property
    def effects(self) -> Sequence["Effect"]:
        """What this conversation did in the world that this branch's messages do not show."""

    def write(self, text: str) -> None:
        """Stream a piece of the reply to whoever is watching. Only what is returned is saved."""

    def read(self, artifact_id: str) -> bytes:
        """The whole of a file that a message has among its `attachments`."""

    def database(self) -> AbstractContextManager[None]:
        """A transaction on agentstate's database that sees what the user may see."""


Answer = Reply | str | Call | Sequence[Call]
Step = Callable[[Turn], Answer | Awaitable[Answer]]


class Agent:
    """Takes its steps from `model` (by default `AGENTSTATE_MODEL`), or from the function `step`."""

    def __init__(
        self,
        name: str,
        *,
        instructions: str = "",
        tools: Iterable[Tool | Callable[..., Any]] = (),
        model: "str | Model | None" = None,
        model_settings: Mapping[str, Any] | None = None,
        step: Step | None = None,
        description: str = "",
        examples: Sequence[str] = (),
        version: str = "1",
        max_steps: int = 100,
        context_tokens: int = 60_000,
    ) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name):
            raise ValueError(f"The agent name {name!r} is not 1 to 64 letters, digits, ., - or _.")
        if model and step:
            raise ValueError(f"{name}: give a model or a step function, not both.")
        if len(str(version)) > 64:
            raise ValueError(f"{name}: a version has at most 64 characters.")
        self.name, self.instructions, self.version = name, instructions, str(version)
        self.model, self.model_settings, self.step = model, dict(model_settings or {}), step
        self.description, self.examples, self.max_steps = description, examples, max_steps
        self.context_tokens = context_tokens
        self.tools: dict[str, Tool] = {}
        for given in tools:
            tool = given if isinstance(given, Tool) else Tool(given)
            if self.tools.setdefault(tool.name, tool) is not tool:
                raise ValueError(f"{name}: two tools are called {tool.name}.")

    def __repr__(self) -> str:
        return f"<Agent {self.name}>"

    def find_tool(self, name: str) -> Tool | None:
        return self.tools.get(name) or (read_artifact if name == read_artifact.name else None)

    @property
    def chosen_model(self) -> "str | Model | None":
        return None if self.step else self.model or settings.AGENTSTATE_MODEL or None
