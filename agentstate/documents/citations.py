"""A reply cites a passage by its number, as [2]. Only one that its run was given is a source."""

import re
from collections.abc import Collection, Iterator
from uuid import UUID

from django.db.models import Q

from agentstate.accounts import scope
from agentstate.conversations.messages import Citation, Message
from agentstate.conversations.models import Branch, Checkpoint
from agentstate.documents import search
from agentstate.documents.models import Passage, Retrieval

# [2], [2, 5] and the like. Code is matched too, so that `rows[2]` is passed over.
_CODE = r"```.*?(?:```|\Z)|`[^`\n]*`"
MARKER = r"(?<!\\)[\[【]\^?(?P<numbers>[0-9]{1,6}(?:[,\uff0c;] ?[0-9]{1,6}){0,20})[\]】](?!\()"
_IN_MARKDOWN = re.compile(f"{_CODE}|{MARKER}", re.DOTALL)


def markers(text: str) -> Iterator[tuple[int, int, int]]:
    """Each cited number in a reply, with the start and the end of its marker."""
    for found in _IN_MARKDOWN.finditer(text):
        for number in re.findall(r"\d+", found["numbers"] or ""):
            yield int(number), *found.span()


def numbers_in(message: Message) -> list[int]:
    is_prose = message.role == "assistant" and not message.is_output
    return [*dict.fromkeys(n for n, _, _ in markers(message.content or ""))] if is_prose else []


def find(conversation_id: UUID, run_ids: Collection[UUID], numbers: list[int]) -> list[Citation]:
    """The sources for those numbers that these runs were given. Needs the organisation's scope."""
    given = Retrieval.objects.filter(conversation=conversation_id, run_id__in=run_ids)
    rows = given.filter(number__in=numbers).values_list("version", "passage_number", "number")
    if not (places := {(version, passage): number for version, passage, number in rows if version}):
        return []
    wanted = Q(*(Q(version=version, number=number) for version, number in places), _connector=Q.OR)
    found = [
        of_passage(places[passage.version_id, passage.number], passage)
        for passage in search.with_documents(Passage.objects.filter(wanted))
    ]
    return sorted(found, key=lambda citation: numbers.index(citation.number))


def of_passage(number: int, passage: Passage) -> Citation:
    place = {"heading": passage.heading, "page": passage.page, "not_read": passage.version.not_read}
    return Citation(number, **search.reference(passage), **place, text=passage.text)


def count(branch: Branch, position: int, message: Message, run_ids: Collection[UUID]) -> None:
    """Note that the reply at this position cites its sources. Needs the organisation's scope."""
    reply = Checkpoint.objects.filter(branch=branch, position=position).values("pk")
    Retrieval.objects.filter(
        conversation=branch.conversation_id,
        run_id__in=run_ids,
        number__in=[citation.number for citation in message.citations],
    ).update(cited_by=reply)


def chat_of(reply_id: int, organisation_id: int) -> UUID | None:
    """The id of a reply's chat, even while the reply is in cold storage."""
    with scope.of_organisation(organisation_id):
        stored = Checkpoint.objects.filter(pk=reply_id).values_list(
            "branch__conversation", flat=True
        )
        cited = Retrieval.objects.filter(cited_by=reply_id).values_list("conversation", flat=True)
        return stored.first() or cited.first()
