"""A member opens a document, or the source of a reply."""

from dataclasses import dataclass

from django.core.files.storage import default_storage

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.audit.events import record
from agentstate.conversations.messages import Citation
from agentstate.conversations.models import Conversation
from agentstate.core.refusals import Conflict
from agentstate.documents import quotes
from agentstate.documents.models import Passage, Version

AROUND = 2  # Passages on each side of a cited one.


@dataclass(frozen=True)
class Surroundings:
    version: Version
    before: list[Passage]
    after: list[Passage]


def note_reading(version: Version, reader: Member, passages: range | None = None) -> None:
    """Put on the record that a member was given a version's file, or some of its passages."""
    content = {"document": version.document.name, "version": version.number}
    content |= {"from_passage": passages[0], "to_passage": passages[-1]} if passages else {}
    about = {"actor": reader, "user_id": reader.pk, "facts": {"document": str(version.document_id)}}
    record("document.read", reader.organisation_id, content=content, **about)


def content_of(version: Version) -> bytes:
    try:
        with default_storage.open(version.path) as file:
            return bytes(file.read())
    except OSError as error:
        raise Conflict("The file is missing from storage.") from error


def surroundings(chat: Conversation, cited: Citation, reader: Member) -> Surroundings | None:
    """A cited passage's neighbours, in the version that was cited.

    None if the document is gone or is closed to the reader. They still have the chat's own copy.
    """
    with scope.of_organisation(chat.organisation_id):
        given = chat.retrievals.filter(number=cited.number, passage_number=cited.passage)
        retrieval = given.filter(name=cited.document, version__number=cited.version).last()
        if not (retrieval and retrieval.version and quotes.may_read(retrieval, reader)):
            return None
        version, at = retrieval.version, cited.passage
        shown = range(max(1, at - AROUND), min(at + AROUND, version.passage_count) + 1)
        near = [*version.passages.filter(number__in=shown).defer("vectors").order_by("number")]
        note_reading(version, reader, shown)
    before = [passage for passage in near if passage.number < at]
    return Surroundings(version, before, near[len(before) + 1 :])
