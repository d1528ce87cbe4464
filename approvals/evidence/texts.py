"""The texts in which a request's values are looked for: all that its agent was told, up to it.

What a model wrote is never among them: its replies, summaries, a task for a sub-agent and a
sub-agent's answer. Otherwise a value that it had made up would vouch for itself.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from django.utils.functional import cached_property

from agentstate.approvals.evidence import spellings
from agentstate.approvals.models import ApprovalRequest
from agentstate.conversations import artifacts, history
from agentstate.conversations.extraction import files
from agentstate.conversations.extraction.extracts import Unreadable
from agentstate.conversations.masks import Masks, UnsavedMasks
from agentstate.conversations.messages import Attachment, Message
from agentstate.conversations.models import Branch, Checkpoint, Conversation
from agentstate.conversations.visibility import ASKS_THE_USER
from agentstate.core import exact
from agentstate.documents import quotes

LOOK_BACK = 10_000  # Messages of each transcript.
MAX_FILES = 40  # The latest.
_WAITS_FOR_EVENT = "wait_for_event"
_NOT_RUN = {"rejected", "expired", "cancelled", "unknown"}


class Origin(StrEnum):
    """In the order in which they count, when a value is in several."""

    REVIEWER = "reviewer"
    USER = "user"
    TOOL = "tool"
    DOCUMENT = "document"
    PAYLOAD = "payload"
    FILE = "file"
    NOWHERE = "nowhere"


@dataclass
class Text:
    record: "Record"
    origin: Origin
    checkpoint_id: int
    message: Message
    content: str  # As it is stored, with its masks. Empty for a file.
    call: str = ""  # For a result: the arguments that the model gave the tool.
    file: Attachment | None = None
    may_quote_a_file: bool = False  # The tool was given one, so the file itself counts first.
    document: str = ""  # For a passage: its document's name.

    @property
    def holder(self) -> str:
        return self.file.id if self.file else self.document

    @cached_property
    def stored(self) -> str:
        return self.record.read(self.file) if self.file else self.content

    @cached_property
    def readable(self) -> str:
        return readable(self.record.masks.unmask_text(self.stored))

    @cached_property
    def squeezed(self) -> str:
        """Parsing is slow, and only an escape or a mask can hide a value from the quick test."""
        is_plain = "\\" not in self.stored and "[masked" not in self.stored
        return spellings.squeezed(self.stored if is_plain else self.readable)


def readable(text: str) -> str:
    """JSON without its escapes, and with a space after each comma: [100,200] holds no 100,200."""
    if not isinstance(data := exact.parsed(text), dict | list):
        return text
    spaced = exact.dumps(data, separators=(", ", ": "))
    return re.sub(r'\\([nrt"\\])', lambda found: " " if found[1] in "nrt" else found[1], spaced)


class Record:
    """A request's texts, oldest first. It needs the organisation's scope, but reads files later."""

    def __init__(
        self, request: ApprovalRequest, conversation: Conversation, asked: Checkpoint
    ) -> None:
        self._conversation, self.is_cut_short = conversation, False
        self.masks: Masks = UnsavedMasks.of(request)
        self._tasks = {
            (task.caller_id, task.call_position): task
            for task in conversation.branches.exclude(caller=None)
        }
        self._file_ids = {*conversation.artifacts.values_list("key", flat=True)}
        self.texts = [*self._up_to(asked.branch, asked.position)]
        latest = [*dict.fromkeys(text.file.id for text in reversed(self.texts) if text.file)]
        self._read: dict[str, str | None] = dict.fromkeys(latest[MAX_FILES:])
        self._partly_read = 0

    @property
    def unread_files(self) -> int:
        """How many of the needed files have pictures, are damaged, or are past the limit."""
        return self._partly_read + sum(text is None for text in self._read.values())

    def read(self, file: Attachment) -> str:
        if file.id not in self._read:
            try:
                extract = files.extract(file.name, artifacts.read(self._conversation, file))
            except (Unreadable, FileNotFoundError):
                self._read[file.id] = None
            else:
                self._read[file.id] = extract.text
                self._partly_read += bool(extract.not_read())
        return self._read[file.id] or ""

    def _up_to(self, branch: Branch, position: int) -> Iterator[Text]:
        if branch.caller:
            yield from self._up_to(branch.caller, (branch.call_position or 1) - 1)
        yield from self._of_transcript(branch, position)

    def _of_transcript(self, branch: Branch, last: int) -> Iterator[Text]:
        self.is_cut_short |= last > LOOK_BACK
        first, asking = max(1, last - LOOK_BACK + 1), Message("assistant")
        places = history.path(branch, first, last).values_list("pk", "branch", "position")
        messages = history.messages(branch, first, last)
        for (pk, branch_id, position), message in zip(places, messages, strict=False):
            if message.role == "assistant":
                asking = message
            elif message.role == "user" and not branch.caller_id:
                yield from self._of_user(pk, message)
            elif task := self._tasks.get((branch_id, position)):
                yield from self._of_transcript(task, history.length(task))
            elif message.role == "tool" and message.outcome not in _NOT_RUN:
                calls = asking.calls[message.index :]
                yield from self._of_result(pk, message, calls[0].text if calls else "")

    def _of_user(self, pk: int, message: Message) -> Iterator[Text]:
        yield Text(
            self,
            Origin.PAYLOAD if message.is_payload else Origin.USER,
            pk,
            message,
            message.content or "",
        )
        if message.is_payload:
            yield Text(self, Origin.USER, pk, message, message.note)
        for file in self._stored(message):
            yield Text(self, Origin.FILE, pk, message, "", file=file)

    def _of_result(self, pk: int, message: Message, call: str) -> Iterator[Text]:
        if message.tool == ASKS_THE_USER and message.outcome != "failed":
            yield from self._of_user(pk, message)
            return
        if message.from_documents:
            for passage in quotes.passages_in(message.data):
                words, name = str(passage.get("text")), str(passage.get("document"))
                yield Text(self, Origin.DOCUMENT, pk, message, words, document=name)
            return
        origin = Origin.PAYLOAD if message.tool == _WAITS_FOR_EVENT else Origin.TOOL
        was_given_a_file = any(file_id in call for file_id in self._file_ids)
        yield Text(self, origin, pk, message, message.content or "", call, None, was_given_a_file)
        for file in self._stored(message):
            kind = origin if file.name in artifacts.LONG_RESULTS else Origin.FILE
            yield Text(self, kind, pk, message, "", call, file, was_given_a_file)

    def _stored(self, message: Message) -> list[Attachment]:
        """By the conversation's own list, since an imported message may name anything."""
        return [file for file in message.attachments if file.id in self._file_ids]


def record_of(request: ApprovalRequest) -> Record | None:
    """None if the request has no chat, or if that is deleted or in cold storage."""
    found = Checkpoint.objects.select_related("branch__conversation").defer(
        "payload", "state_change"
    )
    asked = found.filter(
        pk=request.checkpoint_id or 0, branch__conversation=request.conversation_id
    ).first()
    return Record(request, asked.branch.conversation, asked) if asked else None
