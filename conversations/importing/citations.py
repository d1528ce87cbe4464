"""ChatGPT's citations, which stand in a reply as markers that only its own pages can read."""

import re
from typing import Any

from agentstate.conversations.importing import parts
from agentstate.core import exact

UNKNOWN = "[source not in the export]"

_MARKER = re.compile("\ue200(\\w*)\ue202?([^\ue200\ue201]*)\ue201|【[^【】†]*†[^【】]*】")
_PRIVATE = re.compile("[\ue200-\ue206]")


def resolved(text: str, metadata: dict[str, Any]) -> str:
    """The text with a Markdown link, or else a word, in each marker's place."""
    references = metadata.get("content_references") or []
    by_text = {reference.get("matched_text"): _shown(reference) for reference in references}
    older = metadata.get("citations") or []
    by_place = {
        citation.get("start_ix"): _shown(citation.get("metadata") or {}) for citation in older
    }

    def replacement(marker: re.Match[str]) -> str:
        return by_text.get(marker[0]) or by_place.get(marker.start()) or _guessed(marker)

    return _PRIVATE.sub("", _MARKER.sub(replacement, text))


def _shown(reference: dict[str, Any]) -> str:
    if reference.get("alt"):
        return str(reference["alt"])
    pages = [source for source in reference.get("items") or [reference] if source.get("url")]
    links = [parts.link(page.get("title"), page["url"]) for page in pages]
    cited = ", ".join(links) or reference.get("name")
    return f"({cited})" if cited else ""


def _guessed(marker: re.Match[str]) -> str:
    """Text for a marker that has no reference. An entity's marker holds its kind and its name."""
    match marker[1], exact.parsed(marker[2] or ""):
        case "entity", [_, str(name), *_]:
            return name
        case ("cite" | "filecite" | None, _):
            return UNKNOWN
    return f"[{marker[1]}]"
