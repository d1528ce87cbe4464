"""HTML as Markdown, with the values of its forms."""

import re
from typing import Any

from bs4 import BeautifulSoup
from markitdown.converters import HtmlConverter

from agentstate.conversations import tables
from agentstate.conversations.extraction.extracts import Extract, Section, Unreadable

# A table's first row is its header, and a name keeps its underscores, so that it can be found.
MARKDOWN_OPTIONS: dict[str, Any] = {"table_infer_header": True, "escape_underscores": False}

_IMAGE = re.compile(r"!\[([^\]]{0,2000})\]\([^)]{0,2000}\)")
_NOT_FIELDS = {"hidden", "password", "submit", "button", "reset", "image"}


def read(content: bytes) -> Extract:
    if (text := tables.decode(content)) is None:
        raise Unreadable("It is named like HTML, but is not text.")
    page = BeautifulSoup(text, "html.parser")
    for field in page.find_all(["input", "select", "textarea"]):
        if field.get("type") not in _NOT_FIELDS:
            name = field.get("name") or field.get("id") or field.name
            field.replace_with(f"[Form field {name}: {_value_of(field)}]")
    markdown = HtmlConverter().convert_string(str(page), **MARKDOWN_OPTIONS).markdown
    has_pictures = page.find(["img", "iframe", "object", "embed"])
    gaps = ["The pictures and frames in it were not read."] if has_pictures else []
    return Extract([Section(with_pictures_named(markdown))], gaps=gaps)


def with_pictures_named(markdown: str) -> str:
    return _IMAGE.sub(lambda found: f"[Picture: {found[1]}]" if found[1] else "[Picture]", markdown)


def _value_of(field: Any) -> str:
    if field.get("type") in {"checkbox", "radio"}:
        state = "ticked" if field.has_attr("checked") else "not ticked"
        return f"{field['value']} is {state}" if field.get("value") else state
    if field.name == "select":
        shown = [] if field.has_attr("multiple") else field.select("option")[:1]
        chosen = field.select("option[selected]") or shown
        return ", ".join(option.get_text(strip=True) for option in chosen) or "(empty)"
    return str(field.get("value") or field.get_text().strip() or "(empty)")
