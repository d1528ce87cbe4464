"""Tells which format a document is in."""

import re
import reprlib
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any

from agentstate.conversations import exporting
from agentstate.conversations.importing import (
    chatgpt,
    claude,
    claude_code,
    codex,
    librechat,
    open_webui,
    openai,
    own,
    sessions,
    sharegpt,
)
from agentstate.conversations.importing.documents import WRONG_KIND, Document
from agentstate.conversations.importing.trees import BadConversation, Tree
from agentstate.core import exact
from agentstate.core.refusals import Invalid

MAX_UNRECOGNISED = 100  # Documents of no known format, with none before them, that end the attempt.
MANIFEST = (
    "This file only lists where to download your export. Open it in a text editor, follow the link "
    "to the ZIP that holds the conversations, and import that."
)

_DOWNLOAD = re.compile(r"(export|download)_?(url|link)|https?://.*\.zip|\.zip.*https?://", re.I)
_GLANCE = reprlib.Repr()
_GLANCE.maxlevel, _GLANCE.maxdict, _GLANCE.maxlist, _GLANCE.maxstring = 3, 12, 3, 200


def recognised(documents: Iterator[Document]) -> Generator[Document, None, None]:
    """Yield conversations and memories. Unknown documents are held until a known one comes."""
    held: list[Document] | None = []
    refusal = ""
    for document in (
        document for found in sessions.gathered(documents) for document in _unwrapped(found)
    ):
        if held is not None and not (_module(document.value) or is_memory(document.value)):
            refusal = refusal or _why_not(document)
            held.append(replace(document, value=None))
            if len(held) > MAX_UNRECOGNISED:
                break
        else:
            yield from [*(held or []), document]
            held = None
    if held:
        raise Invalid(refusal)


def read(document: Document) -> Tree:
    if not (module := _module(document.value)):
        raise BadConversation(document.problem or "it is not a conversation")
    value = librechat.flattened(document.value) if module is librechat else document.value
    exact.check(value)
    tree: Tree = module.read(value)
    return tree


def is_memory(value: Any) -> bool:
    """True for an exported memory, or for a record that a turn is out of recall."""
    keys = value.keys() if isinstance(value, dict) else set()
    return {"line", "kind", "text", "origin"} <= keys or "out_of_recall" in keys


def _module(value: Any) -> Any:
    """The module whose `read` takes this document, or None."""
    match value:
        case {"format": exporting.FORMAT}:
            return own
        case {claude_code.NAME: _}:
            return claude_code
        case {codex.NAME: _}:
            return codex
        case {"mapping": _}:
            return chatgpt
        case {"chat_messages": _}:
            return claude
        case {"chat": dict()} | {"history": {"messages": dict()}}:
            return open_webui
        case {"messagesTree": _} | {"conversationId": _, "messages": [{"messageId": _}, *_]}:
            return librechat
        case {"conversations": [first, *_]} if sharegpt.is_message(first):
            return sharegpt
        case {"messages": _}:
            return openai
    return None


def _unwrapped(document: Document) -> Iterator[Document]:
    match document.value:
        case {"conversations": list(values)} if not _module(document.value):
            pass
        case value:
            values = [value]
    for value in values:
        if isinstance(value, list):  # Of messages.
            value = {"conversations": value, "messages": value}
        yield replace(document, value=value)


def _why_not(document: Document) -> str:
    if document.problem:
        return f"At {document.place}, {document.problem}."
    return MANIFEST if _DOWNLOAD.search(_GLANCE.repr(document.value)) else WRONG_KIND
