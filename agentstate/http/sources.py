"""A reply's sources, as pages and protocols show them."""

from dataclasses import asdict

from django.conf import settings
from django.urls import reverse

from agentstate.conversations.models import Checkpoint
from agentstate.core.exact import Json
from agentstate.documents import citations


def path_of(reply: Checkpoint, number: int) -> str:
    return reverse("source", args=[reply.pk, number])


def of(reply: Checkpoint) -> list[Json]:
    return [
        asdict(cited) | {"url": settings.AGENTSTATE_URL + path_of(reply, cited.number)}
        for cited in reply.message.citations
    ]


def as_url_citations(reply: Checkpoint, offset: int = 0) -> list[Json]:
    """OpenAI's form: one for each marker in the reply, which begins `offset` characters in."""
    titles = {cited.number: cited.title for cited in reply.message.citations}
    return [
        {
            "url": settings.AGENTSTATE_URL + path_of(reply, number),
            "title": titles[number],
            "start_index": offset + start,
            "end_index": offset + end,
        }
        for number, start, end in citations.markers(reply.message.content or "" if titles else "")
        if number in titles
    ]
