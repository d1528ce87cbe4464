"""Cuts a run's drafts and checkpoints into pieces that a client only has to append."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from agentstate.api.feeds import Snapshot
from agentstate.conversations.masks import MASK
from agentstate.conversations.models import Checkpoint
from agentstate.runtime.frontends import named_chats

_OVERLAP = 20  # Characters by which a masked reply is matched with its draft.


@dataclass(frozen=True)
class Piece:
    id: str  # Its message's. A reply that is written anew has the same one.
    text: str
    reasoning: str
    is_first: bool
    node: str = ""
    checkpoint: Checkpoint | None = None  # With a message's last piece.


class Pieces:
    def __init__(self) -> None:
        self._open: Piece | None = None  # All that has been sent of the reply being written.
        self._drafts: set[str] = set()
        self.has_diverged = False  # Whether anything was sent that the chat does not have.

    @property
    def written(self) -> int:
        return len(self._open.text) if self._open else 0

    def of(self, snapshot: Snapshot) -> Iterator[Piece]:
        for checkpoint in snapshot.checkpoints:
            if checkpoint.message.is_reply or not checkpoint.message.is_bookkeeping:
                yield self._rest_of(checkpoint)
        if piece := self._from_draft(snapshot):
            yield piece
        if snapshot.is_resting and self._open:
            self.has_diverged = True

    def _rest_of(self, checkpoint: Checkpoint) -> Piece:
        message, sent, self._open = checkpoint.message, self._open, None
        name, text = named_chats.message_id(checkpoint), message.content or ""
        whole = Piece(name, text, message.reasoning, True, checkpoint=checkpoint)
        if sent is None:
            return whole
        self.has_diverged |= sent.id != name or not text.startswith(sent.text)
        if not message.is_reply or (rest := _after(sent.text, text)) is None:
            return whole  # The model was asked again, and has said something else.
        thought = _after(sent.reasoning, message.reasoning) or ""
        return Piece(sent.id, rest, thought, False, sent.node, checkpoint)

    def _from_draft(self, snapshot: Snapshot) -> Piece | None:
        draft, sent = snapshot.draft, self._open
        if not (draft.get("text") or draft.get("reasoning")):
            return None
        name = draft.get("client_id") or named_chats.id_at(
            snapshot.run.branch_id, snapshot.position + 1
        )
        now = Piece(name, draft["text"], draft["reasoning"], True, draft.get("node", ""))
        if name not in self._drafts:  # A graph may ask several models before it adds a message.
            self._drafts.add(name)
            self.has_diverged |= sent is not None
            self._open = now
            return now
        if not (sent and sent.id == name and now.text.startswith(sent.text) and now != sent):
            return None
        if not now.reasoning.startswith(sent.reasoning):
            return None
        self._open = now
        text, reasoning = now.text[len(sent.text) :], now.reasoning[len(sent.reasoning) :]
        return replace(now, text=text, reasoning=reasoning, is_first=False)


def _after(sent: str, whole: str) -> str | None:
    """The rest of `whole` after the text already sent, or None if it does not continue
    that text."""
    if whole.startswith(sent):
        return whole[len(sent) :]
    if MASK.search(whole):  # A draft may hold a value that was masked only as it was stored.
        _, found, rest = whole.rpartition(sent[-_OVERLAP:])
        return rest if found else MASK.split(whole)[-1]
    return None
