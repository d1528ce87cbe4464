"""What an MCP server's tool answered, as the text and files that a tool of ours would return."""

import asyncio
import base64
import logging
import mimetypes
from typing import Any

from agentstate.conversations.messages import File
from agentstate.core import exact

logger = logging.getLogger(__name__)

MAX_LINKS = 10  # How many of a result's resource links are read. The rest are only named.
MAX_LINKED_SIZE = 10 * 2**20
TO_READ_LINKS = 20  # Seconds.


class McpError(Exception):
    pass


async def returned(result: Any, client: Any) -> str | list[str | File]:
    links = [block for block in result.content if block.type == "resource_link"][:MAX_LINKS]
    linked = await asyncio.gather(*(_contents(link, client) for link in links))
    texts: list[str] = []
    files: list[File] = []
    for block in [*result.content, *(content for found in linked for content in found)]:
        inner = getattr(block, "resource", block)
        if encoded := getattr(inner, "data", None) or getattr(inner, "blob", None):
            ending = mimetypes.guess_extension(inner.mime_type or "") or ""
            files.append(File(f"result-{len(files) + 1}{ending}", base64.b64decode(encoded)))
        else:
            texts.append(inner.text if hasattr(inner, "text") else _link(inner))
    text = _with_structured("\n".join(texts), result.structured_content)
    if result.is_error:
        raise McpError(text)
    return [*filter(None, [text]), *files] if files else text


async def _contents(link: Any, client: Any) -> list[Any]:
    """Read a linked resource. On failure return nothing, because the call itself has succeeded."""
    if (link.size or 0) > MAX_LINKED_SIZE:
        return []
    try:
        async with asyncio.timeout(TO_READ_LINKS):
            return list((await client.read_resource(str(link.uri))).contents)
    except Exception as error:
        logger.info("An MCP server's resource could not be read: %s", type(error).__name__)
        return []


def _link(link: Any) -> str:
    about = (getattr(link, name, None) for name in ("name", "uri", "mime_type", "description"))
    return f"[Resource: {', '.join(map(str, filter(None, about)))}]"


def _with_structured(text: str, structured: Any) -> str:
    """Append the structured content, unless the text already says the same.

    Most servers send both forms, and wrap a value that is not an object in `{"result": ...}`.
    """
    if structured is None:
        return text
    said = (text, exact.parsed(text))
    is_wrapped = isinstance(structured, dict) and structured.keys() == {"result"}
    value = structured["result"] if is_wrapped else structured
    is_repeated = structured in said or value in said or _is_listed(value, text)
    return text if text and is_repeated else f"{text}\n{exact.dumps(structured)}".lstrip("\n")


def _is_listed(value: Any, text: str) -> bool:
    return isinstance(value, list) and "\n".join(map(str, value)) == text
