"""Showing what people, models and tools wrote, as text and nothing else."""

import re
import unicodedata
from html import unescape
from itertools import count
from typing import Any

from django.utils.html import conditional_escape, escape, format_html, format_html_join
from django.utils.safestring import SafeString, mark_safe
from django.utils.text import Truncator

from agentstate.conversations.models import Checkpoint
from agentstate.core import exact
from agentstate.core.searching import TextQuery
from agentstate.documents import citations
from agentstate.http import sources
from agentstate.web.common import markup

# Past these, the same is shown in a plainer form that takes less HTML.
MAX_FIELDS = 3000
MAX_MARKERS = 200
# An excerpt is made from no more than this, so a long message costs no more than a short one.
MAX_EXCERPT_SOURCE = 3000

_UNENCODABLE = re.compile("[\0\ud800-\udfff]")
_LINK = re.compile(r"!?\[([^\[\]]+)\]\((?:https?://|/)[^()\s]*\)")
_CITATION = '<a class="citation" href="{}#cited" title="{}" aria-label="Source {}">{}</a>'
_NOT_PLAIN = re.compile(r"[^\t\n -~]")
_TAG_OR_FORMULA = re.compile(r'(<math\b.*?</math>|<(?:[^>"]|"[^"]*")*>)', re.DOTALL)
# Letters, marks and symbols by category, but blank on the screen.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc"
    "\U000e0100-\U000e01ef]"
)


def encodable(text: str) -> str:
    """NUL and lone surrogates cannot travel in a page, so they are spelt out."""
    return _UNENCODABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def markdown(text: str | None) -> SafeString:
    text = encodable(text or "")
    if (html := markup.as_html(text)) is None:
        return format_html('<p class="plain" dir="auto">{}</p>', text)
    return mark_safe(html)


def no_markup(text: str) -> str:
    """Strip Markdown syntax from an excerpt, which is too short to render."""
    text = _LINK.sub(r"\1", text)
    text = re.sub(r"\*\*|`{3}|#{2,} |^# ", "", text, flags=re.MULTILINE)
    return re.sub(r"(\s*\|[|\s]*(:?-{3,}:?[|\s]*)*)", " · ", text)


def excerpt(text: str, length: int) -> str:
    """Strip the markup, then shorten. A link that was cut in two could no longer be recognised."""
    return Truncator(no_markup(Truncator(text).chars(MAX_EXCERPT_SOURCE))).chars(length)


def marked(html: str, wanted: TextQuery | None) -> SafeString:
    """Mark the words of a search in the text of some HTML."""
    if not wanted:
        return conditional_escape(html)
    parts = _TAG_OR_FORMULA.split(conditional_escape(html))
    for index in range(0, len(parts), 2):
        parts[index] = "".join(
            f"<mark>{escape(piece)}</mark>" if is_found else escape(piece)
            for piece, is_found in wanted.pieces(unescape(parts[index]))
        )
    return mark_safe("".join(parts))


def with_sources(html: str, reply: Checkpoint) -> SafeString:
    """Make a link of each number in some HTML that cites one of the reply's sources."""
    titles = {str(cited.number): cited.title for cited in reply.message.citations}
    if not titles:
        return conditional_escape(html)

    def link(number: str) -> str:
        if number not in titles:
            return f"[{number}]"
        href, title = sources.path_of(reply, int(number)), encodable(titles[number])
        return format_html(_CITATION, href, title, number, number)

    def links(marker: re.Match[str]) -> str:
        numbers = re.findall(r"\d+", marker["numbers"])
        return "".join(map(link, numbers)) if titles.keys() & numbers else marker[0]

    parts, depth = _TAG_OR_FORMULA.split(conditional_escape(html)), 0
    for index, part in enumerate(parts):
        if tag := re.match(r"<(/?)(a|code|pre)\b", part):
            depth += -1 if tag[1] else 1
        elif index % 2 == 0 and not depth:
            parts[index] = re.sub(citations.MARKER, links, part)
    return mark_safe("".join(parts))


def revealed(text: object) -> SafeString:
    """Escape the text, and mark each character that is invisible or changes its direction."""

    markers = count(1)

    def reveal(found: re.Match[str]) -> str:
        character = found[0]
        if unicodedata.category(character)[0] not in "CZ" and not _BLANK.match(character):
            return character
        if next(markers) > MAX_MARKERS:
            return f"[U+{ord(character):04X}]"
        name = unicodedata.name(character, "control character").lower()
        return f'<mark class="hidden-character" title="{name}">U+{ord(character):04X}</mark>'

    return mark_safe(_NOT_PLAIN.sub(reveal, escape(text)))


def label(name: object) -> str:
    words = str(name).replace("_", " ")
    return words[:1].upper() + words[1:]


def fields(value: Any) -> SafeString:
    """A JSON value as labelled fields, whole."""
    return _fields(_inline(value) if is_crowded(value) else value)


def is_crowded(value: Any) -> bool:
    """Whether it has too many parts to lay out."""
    parts = [value]
    for part in parts:
        if isinstance(part, dict | list):
            parts += part.values() if isinstance(part, dict) else part
        if len(parts) > MAX_FIELDS:
            return True
    return False


def _fields(value: Any) -> SafeString:
    if value is None or (isinstance(value, str | list | dict) and not value):
        return format_html('<span class="muted">{}</span>', "none" if value is None else "empty")
    if isinstance(value, dict):
        rows = ((revealed(label(key)), _fields(item)) for key, item in value.items())
        pairs = format_html_join("", "<dt>{}</dt><dd>{}</dd>", rows)
        return format_html('<dl class="fields">{}</dl>', pairs)
    if isinstance(value, list):
        return _table(value) if _is_table(value) else _items(value)
    if isinstance(value, bool):
        return SafeString("yes" if value else "no")
    return format_html('<bdi class="plain">{}</bdi>', revealed(value))


def one_line(value: Any) -> str:
    if isinstance(value, dict):
        return " · ".join(f"{label(key)}: {_inline(item)}" for key, item in value.items())
    return "" if value is None else _inline(value)


def _inline(value: Any) -> str:
    if value is None:
        return "none"
    return value if isinstance(value, str) else exact.dumps(value, separators=(", ", ": "))


def _is_table(rows: list[Any]) -> bool:
    return len(rows) > 1 and all(
        isinstance(row, dict)
        and 0 < len(row) <= 12
        and row.keys() == rows[0].keys()
        and not any(isinstance(cell, dict | list) for cell in row.values())
        for row in rows
    )


def _table(rows: list[dict[str, Any]]) -> SafeString:
    head = format_html_join("", "<th>{}</th>", ([revealed(label(key))] for key in rows[0]))
    lines = (
        [format_html_join("", "<td>{}</td>", ([_fields(r[k])] for k in rows[0]))] for r in rows
    )
    return format_html(
        '<div class="scroll" tabindex="0"><table><thead><tr>{}</tr></thead>'
        "<tbody>{}</tbody></table></div>",
        head,
        format_html_join("", "<tr>{}</tr>", lines),
    )


def _items(items: list[Any]) -> SafeString:
    lines = format_html_join("", "<li>{}</li>", ([_fields(item)] for item in items))
    return format_html('<ol class="items">{}</ol>', lines)
