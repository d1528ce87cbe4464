"""Declaring agents."""

import re
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any, Literal, Protocol

from django.conf import settings
from pydantic import Field

from agentstate.approvals.policy import Approval
from agentstate.conversations.messages import Call, Message
from agentstate.core import exact, names
from agentstate.runtime.definitions import builtin, graphs, keywords, signatures
from agentstate.runtime.definitions.documents import Documents
from agentstate.runtime.definitions.mcp.servers import MISSING_TOOLS, McpServer, SignInTool
from agentstate.runtime.definitions.outputs import Output
from agentstate.runtime.definitions.tools import Tool

if TYPE_CHECKING:
    from pydantic_ai.models import Model

    from agentstate.accounts.models import ModelConnection
    from agentstate.memory.recall import Recalled
    from agentstate.runtime.context.effects import PastEffect
    from agentstate.runtime.context.remembering import Memory
    from agentstate.runtime.context.track_record import Record


MAX_STEPS = 100


@dataclass(frozen=True)
class Reply:
    """An agent's next message. The run ends with it unless it has calls or is not `final`."""

    text: str | None = None
    calls: Sequence[Call] = ()
    _: KW_ONLY
    final: bool = True


class Turn(Protocol):
    """What a `step` or `instructions` function gets.

    Attributes:
        state: A JSON object. Changes to it are saved with the reply.
    """

    state: dict[str, Any]

    @property
    def user(self) -> str:
        """The name of the member who sent the message."""

    @property
    def external_id(self) -> str | None:
        """If they are a customer: your product's id for them."""

    @property
    def email(self) -> str:
        """Their email address, or "" if they have none."""

    @property
    def groups(self) -> list[str]:
        """The names of their groups."""

    @property
    def manager(self) -> str | None:
        """The name of their manager, if they have one."""

    @property
    def context(self) -> dict[str, Any]:
        """The conversation's `context`, overridden by the message's."""

    @property
    def last(self) -> Message:
        """The latest message: the user's, a tool's result, or a reply that was not final."""

    @property
    def messages(self) -> Sequence[Message]:
        """The branch's latest 1,000 messages, oldest first."""

    @property
    def effects(self) -> Sequence["PastEffect"]:
        """Actions on other branches, and undos: `tool`, `arguments`, `result`, `certain`, `at`,
        and for an undo the action that it `undoes`."""

    @property
    def recalled(self) -> Sequence["Recalled"]:
        """The user's preferences, and the memories and past turns that bear on their message."""

    @property
    def memory(self) -> "Memory":
        """The user's `Memory`."""

    @property
    def record(self) -> "Record":
        """The agent's `Record` with this user."""

    def write(self, text: str) -> None:
        """Stream a piece of the reply to whoever is watching. Only what is returned is saved."""

    def read(self, artifact_id: str) -> bytes:
        """The whole of a file that a message has among its `attachments`."""

    def database(self) -> AbstractContextManager[None]:
        """A transaction on agentstate's database that sees what the user may see."""


# It gives a Reply, text, a Call or several, or a value of the agent's `output` type.
Step = Callable[[Turn], Any]
Instructions = str | Callable[[Turn], str | Awaitable[str | None] | None]


def as_reply(answer: object, output: Output | None = None) -> Reply:
    match answer:
        case Reply(text=str() | None):
            return answer
        case str():
            return Reply(answer)
        case Call():
            return Reply(calls=[answer])
        case [Call(), *_] if isinstance(answer, Sequence):
            return Reply(calls=answer)
        case _ if output and not output.is_text:
            return Reply(calls=[Call(output.tool.name, exact.dumps(output.arguments_of(answer)))])
    raise TypeError(f"a step returns text, a Call, a list of them or a Reply, not {answer!r:.80}")


class Agent:
    """An agent. The server loads each one at the top level of your agents' file.

    Args:
        name: Up to 64 letters, digits, `.`, `-` and `_`.
        instructions: What the model is told: text, or a function that gets the `Turn` at each step.
        tools: Tools, other agents, `McpServer`s and `Documents`.
        output: The type of its result: anything that pydantic can check.
        model: A pydantic-ai model or its name, in place of the server's.
        model_settings: Such as `{"temperature": 0}`.
        step: A function of the `Turn` that takes the model's place. It returns text, a `Call`, a
            list of calls, a `Reply` or the typed result. It may run again after a crash.
        graph: A compiled LangGraph graph that takes the model's place.
        interrupts: The `Approval` for a graph's interrupts.
        description: Shown to users, and to an agent that calls this one.
        examples: First messages to offer.
        organisations: The only organisations that may use it.
        show_customers: `"calls"`, `"state"` or both.
        version: Saved with each checkpoint and call.
        state_version: Raise it when the shape of the state changes.
        migrations: For each older version, a function from its state to the next one's.
        max_steps: A run's most replies: 100, or a graph's own `recursion_limit`.
        max_tokens: A run's most tokens.
        max_time: A run's most time at work. Waiting does not count.
        context_tokens: The most that the model is sent at once.
        memory_tokens: The most memory that it is given for a message. 0 turns memory off.
        undo_on_failure: A run that fails undoes its actions.
    """

    @keywords.explained("Agent", keywords.FOR_AGENT)
    def __init__(
        self,
        name: str,
        *,
        instructions: Instructions = "",
        tools: Iterable["Tool | Agent | McpServer | Documents | Callable[..., Any]"] = (),
        output: Any = None,
        model: "str | Model | None" = None,
        model_settings: Mapping[str, Any] | None = None,
        step: Step | None = None,
        graph: Any = None,
        interrupts: Approval | None = None,
        description: str = "",
        examples: Sequence[str] = (),
        organisations: Iterable[str] | None = None,
        show_customers: Collection[Literal["calls", "state"]] = (),
        version: str = "1",
        state_version: int = 1,
        migrations: Mapping[int, Callable[[dict[str, Any]], dict[str, Any]]] | None = None,
        max_steps: int | None = None,
        max_tokens: int | None = None,
        max_time: timedelta | None = None,
        context_tokens: int = 60_000,
        memory_tokens: int = 1500,
        undo_on_failure: bool = False,
    ) -> None:
        if not re.fullmatch(names.AGENT, name):
            raise ValueError(f"The agent name {name!r} is not 1 to 64 letters, digits, ., - or _.")
        if sum(given is not None for given in (model, step, graph)) > 1:
            raise ValueError(f"{name}: give only one of a model, a step function and a graph.")
        if interrupts is not None and not (graph and isinstance(interrupts, Approval)):
            raise TypeError(f"{name}: interrupts is an Approval, for an agent with a graph.")
        if len(str(version)) > 64:
            raise ValueError(f"{name}: a version has at most 64 characters.")
        if state_version not in range(1, 2**15):
            raise ValueError(f"{name}: state_version is a whole number from 1.")
        if isinstance(organisations, str):
            raise TypeError(f"{name}: organisations is a list of names.")
        if isinstance(show_customers, str) or not {*show_customers} <= {"calls", "state"}:
            raise TypeError(f"{name}: show_customers is a list of 'calls' and 'state'.")
        self.show_customers = frozenset(show_customers)
        self.organisations = None if organisations is None else frozenset(organisations)
        self.name, self.instructions, self.version = name, instructions, str(version)
        self.model: str | Model | ModelConnection | None = model
        self.model_name = ""  # Internal: another model of the provider that is connected.
        self.model_settings, self.step = dict(model_settings or {}), step
        self.description, self.examples = description, examples
        self.max_steps = (graphs.own_limit(graph) or MAX_STEPS) if max_steps is None else max_steps
        self.state_version, self.migrations = state_version, dict(migrations or {})
        self.max_tokens, self.max_time = max_tokens, max_time
        self.context_tokens, self.memory_tokens = context_tokens, memory_tokens
        self.undo_on_failure = undo_on_failure
        self.graph, self.output = graph, None if output is None else Output(output)
        self.interrupts = interrupts or Approval()
        self.withdrawn_tools: list[str] = []  # Internal: a made agent's, which no toolbox has now.
        self.withheld_tools: dict[str, str] = {}  # Internal: why a toolbox holds each back.
        self.servers: list[McpServer] = []
        self.tools: dict[str, Tool] = {}
        for given in [*tools, *(graphs.adopt(graph) if graph else [])]:
            if isinstance(given, McpServer):
                self.servers.append(given)
            elif isinstance(given, Documents):
                self._add(given.search)
                self._add(given.read)
            else:
                self._add(given)
        if self.output and not self.output.is_text:
            self._add(self.output.tool)
        self.tools_with_undos()

    def _add(self, given: "Tool | Agent | Callable[..., Any]") -> None:
        if isinstance(given, Agent):
            given = SubAgent(given)
        if not isinstance(given, Tool) and isinstance(inner := signatures.definition(given), Tool):
            raise TypeError(
                f"{self.name}: {inner.name} would lose its effect and approval inside a partial or "
                "an object. Apply `tool` to the partial or the object instead."
            )
        tool = given if isinstance(given, Tool) else Tool(given)
        if signatures.is_unbound_method(tool.function):
            raise TypeError(f"{self.name}: {tool.name} is a method, so give it from an instance.")
        if not self.tools.setdefault(tool.name, tool).is_same_as(tool):
            raise ValueError(f"{self.name}: two tools are called {tool.name}.")

    def __repr__(self) -> str:
        return f"<Agent {self.name}>"

    def find_tool(self, name: str) -> Tool | None:
        found = self.tools.get(name) or self.offered_tools().get(name) or builtin.ALWAYS.get(name)
        # A call of one of these ends once the user has signed in, when it is no longer offered.
        sign_ins = (SignInTool(server) for server in self.servers if server.endpoint.oauth)
        return found or next((tool for tool in sign_ins if tool.name == name), None)

    def tools_with_undos(self) -> dict[str, Tool]:
        """Its own tools and their undos. The agent itself can call only those in `tools`."""
        found = dict(self.tools)
        for undo in (undo for tool in self.tools.values() for undo in tool.undos()):
            if not found.setdefault(undo.name, undo).is_same_as(undo):
                raise ValueError(f"{self.name}: two tools are called {undo.name}.")
        return found

    def offered_tools(self) -> dict[str, Tool]:
        """Its own tools and its MCP servers'. Where names collide, a server's gets a prefix."""
        listed = [server.offered_tools() for server in self.servers]
        taken = Counter([*self.tools, *(name for tools in listed for name in tools)])
        titles = Counter(server.title for server in self.servers)
        offered = {}
        for number, server in enumerate(self.servers, start=1):
            prefix = server.title if titles[server.title] == 1 else f"{server.title}{number}"
            for name, tool in sorted(listed[number - 1].items()):
                unique = tool if taken[name] == 1 else tool.renamed(f"{prefix}_{name}")
                offered[unique.name] = unique
        return offered | self.tools

    @property
    def missing_tools(self) -> str:
        """A notice for the model and the user about tools that are configured but unavailable."""
        problems = [server.problem for server in self.servers if server.problem]
        if self.withdrawn_tools:
            problems.append(f"{MISSING_TOOLS} {', '.join(self.withdrawn_tools)} no longer exist.")
        problems += [f"{MISSING_TOOLS} {why}" for why in self.withheld_tools.values()]
        return " ".join(problems)

    @property
    def can_write_sensitive(self) -> bool:
        """Whether a reply may hold a value that is marked only once the reply is whole."""
        return any(
            (agent.output and agent.output.result_marks)
            or any(t.argument_marks for t in agent.tools.values())
            for agent in self.with_sub_agents()
        )

    def with_sub_agents(self) -> Iterator["Agent"]:
        """This agent, and every agent that it can reach through its tools."""
        found = [self]
        for agent in found:
            yield agent
            called = (tool.agent for tool in agent.tools.values() if isinstance(tool, SubAgent))
            found += [agent for agent in called if agent not in found]

    def refresh_mcp_tools(self) -> None:
        """Ask the MCP servers for their tools. It may take seconds, so use no transaction."""
        for server in self.servers:
            server.refresh()

    @property
    def runs_own_code(self) -> bool:
        """Whether a function or a graph chooses its steps, rather than a model."""
        return bool(self.step or self.graph)

    @property
    def has_stand_in(self) -> bool:
        """True if its `step` function is used only until a model is connected, as in the demo."""
        return bool(getattr(self.step, "stands_in_for_a_model", False))

    @property
    def lacks_model(self) -> bool:
        return self.has_stand_in or not (self.runs_own_code or self.chosen_model)

    @property
    def chosen_model(self) -> "str | Model | ModelConnection | None":
        return None if self.runs_own_code else self.model or settings.AGENTSTATE_MODEL or None


class SubAgent(Tool):
    """An agent as a tool. Its call changes nothing itself: see engine.delegation."""

    def __init__(self, agent: Agent) -> None:
        super().__init__(_delegate, name=agent.name.replace(".", "_"), effect="read")
        self.agent = agent
        self.description = agent.description or f"Give a task to the agent {agent.name}."


_TASK = (
    "All that it needs to know, since it does not see this conversation. To hand it a file, name "
    "the file's artifact id."
)


def _delegate(task: Annotated[str, Field(pattern=r"\S", description=_TASK)]) -> None:
    """Gives a `SubAgent` its signature. It is never called."""
