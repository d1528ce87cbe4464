"""What a checkpoint says, and how that is stored."""

import uuid
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from agentstate.core import exact

ERASED = "[erased]"
CUT_OFF = "Cut off at the model's limit of output tokens."


@dataclass(frozen=True)
class Call:
    """An agent's request to use a tool.

    `arguments` is a dict, or the JSON text that a model wrote. `id` is the provider's name for the
    call, and is not unique.
    """

    tool: str
    arguments: dict[str, Any] | str = field(default_factory=dict)
    id: str = ""

    @property
    def text(self) -> str:
        return self.arguments if isinstance(self.arguments, str) else exact.dumps(self.arguments)

    @property
    def data(self) -> Any:
        """The arguments as a dict, or the text if it is not JSON."""
        return exact.parsed(self.text or "{}")


def new_call_id() -> str:
    return f"call_{uuid.uuid4().hex[:24]}"


@dataclass(frozen=True)
class File:
    """What a tool returns to hand over a file."""

    name: str
    content: bytes | str


@dataclass(frozen=True)
class Attachment:
    """A message's reference to a file in storage."""

    id: str
    name: str
    media_type: str
    size: int
    sha256: str
    is_image: bool
    preview: str | None  # Its beginning, if it is text.
    table: list[list[str]]  # Its first rows, if it is CSV.


@dataclass(frozen=True)
class Citation:
    """A passage of a document, as a reply was given it. The reply cites it as [`number`]."""

    number: int
    document: str  # Its name.
    version: int
    passage: int  # Its place in that version, from 1.
    heading: str
    page: int | None
    text: str
    not_read: str  # Sentences on what of the document is in no passage.

    @property
    def title(self) -> str:
        parts = [self.document, self.heading, self.page and f"page {self.page}"]
        return " · ".join(str(part) for part in parts if part)


@dataclass(frozen=True)
class Message:
    """One message of a chat.

    Attributes:
        role: `"user"`, `"assistant"` or `"tool"`.
        content: Its text.
        calls: A reply's `Call`s.
        reasoning: A model's reasoning.
        citations: A reply's sources.
        tool: A result's tool.
        outcome: Such as `"succeeded"`, `"failed"` or `"rejected"`.
        note: What else the agent should know, such as a reviewer's edit.
        attachments: Its files, each with `id`, `name`, `media_type`, `size` and `preview`.
        is_payload: True if it came from a hook or a reminder.
    """

    # Agents see the first three. The rest: an imported prompt, a summary, an edit of the state,
    # and what a reply had said when it was stopped.
    role: Literal["user", "assistant", "tool", "system", "summary", "state", "stopped"]
    content: str | None = None

    # From the assistant.
    calls: tuple[Call, ...] = ()
    reasoning: str = ""
    provider: dict[str, Any] | None = None  # Internal: what the provider must be sent back.
    is_output: bool = False  # Its content is the run's typed result, as JSON.
    citations: tuple[Citation, ...] = ()

    # From a tool. Results follow their calls directly and in order; `index` says which this is.
    tool: str = ""
    call_id: str = ""
    index: int = 0
    outcome: str = ""
    note: str = ""
    mcp_result: str = ""  # Internal: for the gateway, the JSON that an MCP server answered with.
    from_documents: bool = False  # Internal: its content has passages. See documents.quotes.

    attachments: tuple[Attachment, ...] = ()
    author: str = ""  # In a shared conversation, who wrote it if not the owner.
    id: str = ""  # Internal: its name in an outside protocol, if its place does not give one.
    client_id: str = ""  # Internal: the id that an AG-UI or LangGraph client or a graph gave it.
    # Its content is from a hook or, if it has a `tool`, a reminder. The user's words are `note`.
    is_payload: bool = False

    @property
    def is_bookkeeping(self) -> bool:
        """True for internal messages, which programs are not shown."""
        return self.role in {"summary", "state", "stopped"}

    @property
    def guest(self) -> str:
        """The author's name if that is not the owner.

        Erasure removes a guest's name with their words.
        """
        return self.author or ("An erased member" if self.content == ERASED else "")

    @property
    def is_reply(self) -> bool:
        return self.role in {"assistant", "stopped"}

    @property
    def is_cut_off(self) -> bool:
        return CUT_OFF in self.note

    @property
    def tokens(self) -> tuple[int, int]:
        """How many tokens a model read and wrote for this message."""
        read, written = (self.provider or {}).get("tokens", (0, 0))
        return read, written

    @property
    def is_spoken(self) -> bool:
        return self.role in {"user", "assistant", "tool"}

    @property
    def data(self) -> Any:
        """A tool's result as it returned it: parsed if it is JSON, otherwise the text."""
        return exact.parsed(self.content or "")

    def result(self, index: int, outcome: str, content: str, **more: Any) -> "Message":
        """The result of one of this message's calls."""
        call = self.calls[index]
        return Message(
            "tool",
            content,
            tool=call.tool,
            call_id=call.id,
            index=index,
            outcome=str(outcome),
            **more,
        )

    def stored(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if value or name == "content"}
        if self.calls:
            fields["calls"] = [
                {"tool": c.tool, "arguments": c.text, "id": c.id} for c in self.calls
            ]
        if self.attachments:
            fields["attachments"] = [vars(attachment) for attachment in self.attachments]
        if self.citations:
            fields["citations"] = [vars(citation) for citation in self.citations]
        return fields

    @classmethod
    def restored(cls, fields: dict[str, Any]) -> Self:
        if "calls" in fields:
            fields = fields | {"calls": tuple(Call(**call) for call in fields["calls"])}
        if "attachments" in fields:
            fields = fields | {"attachments": tuple(Attachment(**a) for a in fields["attachments"])}
        if "citations" in fields:
            fields = fields | {"citations": tuple(Citation(**c) for c in fields["citations"])}
        # A frozen dataclass's __init__ would take a third of the time to load a history.
        vars(message := object.__new__(cls)).update(fields)
        return message
