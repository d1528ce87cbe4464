"""Responses that hand over files, for pages and the API alike."""

from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import Any

from django.http import HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.shortcuts import get_object_or_404
from django.utils.http import content_disposition_header
from django.utils.text import slugify

from agentstate.accounts.models import Member
from agentstate.conversations import artifacts, exporting
from agentstate.conversations.messages import Attachment
from agentstate.conversations.models import Branch, Conversation
from agentstate.core.refusals import Conflict
from agentstate.documents import reading
from agentstate.documents.models import Version
from agentstate.http.thread_pool import in_thread
from agentstate.memory import exporting as memory_export
from agentstate.runtime.definitions import access as agent_access
from agentstate.runtime.privacy import personal_data


def streamed(chunks: Iterator[Any], name: str, content_type: str) -> StreamingHttpResponse:
    return StreamingHttpResponse(_in_threads(chunks), content_type, headers=_headers(name))


def artifact(conversation: Conversation, key: str) -> HttpResponse:
    """Serve a file as a plain image or as a download, so that none runs as our origin."""
    file = Attachment(**get_object_or_404(conversation.artifacts, key=key).reference)
    try:
        content = artifacts.read(conversation, file)
    except OSError as error:
        raise Conflict(f"{file.name} is missing from storage.") from error
    kind = file.media_type if file.is_image else "application/octet-stream"
    return HttpResponse(content, kind, headers=_headers(file.name, inline=file.is_image))


def document(version: Version, *, by: Member) -> HttpResponse:
    content, name = reading.content_of(version), version.document.name.rpartition("/")[2]
    reading.note_reading(version, by)
    return HttpResponse(content, "application/octet-stream", headers=_headers(name))


def exported(branch: Branch, form: str, *, by: Member) -> HttpResponseBase:
    name = slugify(branch.conversation.title, allow_unicode=True) or "conversation"
    if form == "md":
        markdown = exporting.as_markdown(
            branch, agent_access.visibility(by, branch.conversation_id)
        )
        return HttpResponse(
            markdown, "text/markdown; charset=utf-8", headers=_headers(f"{name}.md")
        )
    chunks = exporting.as_json(
        [branch.conversation], by=by, visibility=partial(agent_access.visibility, by)
    )
    return streamed(chunks, f"{name}.json", "application/json")


def own_data(member: Member) -> StreamingHttpResponse:
    return streamed(personal_data.download(member), "agentstate-data.zip", "application/zip")


def own_memories(member: Member) -> StreamingHttpResponse:
    return streamed(memory_export.memories(member), "memories.jsonl", "application/jsonl")


def _headers(name: str, *, inline: bool = False) -> dict[str, str]:
    return {
        "Content-Disposition": content_disposition_header(not inline, name) or "attachment",
        "Content-Security-Policy": "sandbox; default-src 'none'",
    }


async def _in_threads(chunks: Iterator[Any]) -> AsyncIterator[Any]:
    """Under ASGI, Django would read a plain iterator into memory before it sent any of it."""
    while (chunk := await in_thread(next, chunks, None)) is not None:
        yield chunk
