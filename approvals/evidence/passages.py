"""The words around a value, where it was found. They are read afresh, so erasure reaches them."""

from dataclasses import dataclass

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals import inbox
from agentstate.approvals.evidence import sources
from agentstate.approvals.evidence.sources import Source
from agentstate.approvals.evidence.spellings import Finder
from agentstate.approvals.evidence.texts import Text, readable, record_of
from agentstate.approvals.models import ApprovalRequest
from agentstate.conversations.masks import MASK
from agentstate.conversations.models import Checkpoint
from agentstate.core.refusals import NotAllowed

AROUND = 150  # Characters on each side.


@dataclass(frozen=True)
class Passage:
    before: str
    found: str
    after: str
    text: Text
    is_imported: bool  # A person or a program sent this message in. No tool of ours returned it.


def of(request: ApprovalRequest, argument: str, viewer: Member) -> Passage | None:
    """None if the value was found nowhere, or if the text that had it is gone."""
    source = next((s for s in sources.of(request).sources if s.argument == argument), None)
    with scope.of_organisation(request.organisation_id):
        if not (source and source.checkpoint and (record := record_of(request))):
            return None
        if not inbox.open_chat(request, viewer):
            raise NotAllowed("You may not read this request's conversation.")
        if withheld(request, [source], viewer):
            raise NotAllowed("That part of the chat may quote documents that you may not read.")
        finder = Finder(record.masks.unmask(dict(sources.values_in(request.arguments))[argument]))
        is_imported = Checkpoint.objects.filter(pk=source.checkpoint, imported=True).exists()
    place = (source.checkpoint, source.origin, source.file)
    for text in record.texts:
        if (text.checkpoint_id, text.origin, text.holder) != place:
            continue
        # A file is stored with its sensitive values. Cutting it first could leave half of one.
        masked = readable(record.masks.mask_text(text.stored))
        hidden = (
            mask
            for mask in MASK.finditer(masked)
            if finder.search(str(record.masks.unmask(mask[0])))
        )
        if found := finder.search(masked) or next(hidden, None):
            before, after = masked[: found.start()], masked[found.end() :]
            return Passage(
                f"…{before[-AROUND:]}" if len(before) > AROUND else before,
                found[0],
                f"{after[:AROUND]}…" if len(after) > AROUND else after,
                text,
                is_imported,
            )
    return None


def withheld(request: ApprovalRequest, found: list[Source], viewer: Member) -> list[Source]:
    """The sources in the part of the chat that may quote a document closed to the viewer."""
    with scope.of_organisation(request.organisation_id):
        if not (since := inbox.hidden_since(request, viewer)):
            return []
        ids = [source.checkpoint for source in found if source.checkpoint]
        earlier = Checkpoint.objects.filter(pk__in=ids, created_at__lt=since)
        hidden = {*ids} - {*earlier.values_list("pk", flat=True)}
    return [source for source in found if source.checkpoint in hidden]
