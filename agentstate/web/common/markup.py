"""Markdown to HTML at a bounded cost. Text that would cost more is shown plain."""

import hashlib
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import nh3
from linkify_it import LinkifyIt
from markdown_it import MarkdownIt
from markdown_it.token import Token

from agentstate.web.common import code_blocks, formulas, tables

MAX_LENGTH = 200_000
MAX_DEPTH = 90  # At 100, markdown-it drops the rest without a word.
# Seconds of processor time. A text of dense tables takes about 6e-6 for each character.
FOR_A_TEXT, FOR_A_CHARACTER, LONGEST, FOR_A_PAGE = 0.1, 3e-5, 0.7, 2.0
GROWTH = 50  # How many times as large as the text its HTML may be.
REMEMBERED = 1000
MAX_BARE_LINK = 4000

_TABLE_RULE = re.compile(r"^[ \t>|:-]+$", re.MULTILINE)
_BLANK_LINE = re.compile(r"\n[ \t]*\n")
_FULL_WIDTH_PUNCTUATION = re.compile("[\u3001\u3002\u3008-\u3011\uff01-\uff0f\uff1a-\uff1f]")
_SANITISER = nh3.Cleaner(
    tags=nh3.ALLOWED_TAGS - {"img", "area", "map"} | {"button", "input"} | formulas.TAGS,
    attributes={
        "a": {"href", "title"},
        "button": {"class", "data-copy"},
        "input": {"checked"},
        "ol": {"start"},
        "span": {"class", "tabindex"},
    }
    | {tag: {"class"} for tag in ["div", "li", "td", "th"]}
    | dict.fromkeys(formulas.TAGS, formulas.ATTRIBUTES),
    set_tag_attribute_values={
        "a": {"target": "_blank"},
        "button": {"type": "button"},
        "input": {"type": "checkbox", "disabled": "", "aria-label": "Done"},
        "pre": {"tabindex": "0"},
        "table": {"tabindex": "0"},
    }
    | {block: {"dir": "auto"} for block in ["p", "ul", "ol", "blockquote", "h2", "h3", "h4"]},
    url_schemes={"http", "https", "mailto"},
    link_rel="noopener noreferrer nofollow",
)

_page_ends: ContextVar[float] = ContextVar("page_ends", default=float("inf"))
_colours_end: ContextVar[float] = ContextVar("colours_end", default=float("inf"))
_too_costly: dict[bytes, None] = {}  # Digests, so that each view does not find it out again.
_remembering = threading.Lock()


class _TooCostly(Exception):
    pass


class _BareLinks(LinkifyIt):
    def match_at_start(self, text: str) -> Any:
        """Chinese and Japanese put no space after an address, so their punctuation ends it."""
        return super().match_at_start(_FULL_WIDTH_PUNCTUATION.split(text[:MAX_BARE_LINK], 1)[0])


@contextmanager
def budget(seconds: float = FOR_A_PAGE) -> Iterator[None]:
    """Limit the time that all the texts of one page may take together.

    Code is coloured only in the first half of it, so that colours cost no text its Markdown.
    """
    now = time.thread_time()
    page, colours = _page_ends.set(now + seconds), _colours_end.set(now + seconds / 2)
    try:
        yield
    finally:
        _page_ends.reset(page)
        _colours_end.reset(colours)


def as_html(text: str) -> str | None:
    digest = hashlib.sha256(text.encode()).digest()
    if len(text) > MAX_LENGTH or digest in _too_costly:
        return None
    own_end = time.thread_time() + min(FOR_A_TEXT + FOR_A_CHARACTER * len(text), LONGEST)
    try:
        return _render(text, ends=min(own_end, _page_ends.get()))
    except _TooCostly:
        if own_end < _page_ends.get():
            with _remembering:
                _too_costly[digest] = None
                if len(_too_costly) > REMEMBERED:
                    del _too_costly[next(iter(_too_costly))]
        return None


def _render(text: str, ends: float) -> str:
    largest = 5000 + GROWTH * len(text)
    if _cells(text) > 1000 + len(text):
        raise _TooCostly
    tokens = _MARKDOWN.parse(text, {"ends": ends})
    if _addresses(tokens) > largest:
        raise _TooCostly
    env = {"colours_end": min(_colours_end.get(), time.thread_time() + LONGEST)}
    html = _SANITISER.clean(_MARKDOWN.renderer.render(tokens, _MARKDOWN.options, env))
    if len(html) > largest:
        raise _TooCostly
    return html


def _cells(text: str) -> int:
    """An upper bound on table cells. The parser pads short rows, and cannot be interrupted."""
    return sum(
        max((rule.count("|") for rule in _TABLE_RULE.findall(block)), default=0) * block.count("\n")
        for block in _BLANK_LINE.split(text.replace("\r\n", "\n").replace("\r", "\n"))
    )


def _addresses(tokens: list[Token]) -> int:
    """The total length of all links. A link that is defined once can be used many times."""
    inline = (child for token in tokens for child in token.children or [])
    return sum(len(str(value)) for token in inline for value in token.attrs.values())


def _meter(state: Any, *place: Any) -> bool:
    """A parser rule that matches nothing, and raises once time or depth has run out."""
    if time.thread_time() > state.env["ends"] or state.level > MAX_DEPTH:
        raise _TooCostly
    return False


def _align_by_class(state: Any) -> None:
    """The content security policy allows no inline style."""
    for token in state.tokens:
        if style := token.attrs.pop("style", ""):
            token.attrs["class"] = style.removeprefix("text-align:")


def _nest_headings(state: Any) -> None:
    """Number them from 2 with no gaps, below the page's own, as screen readers expect."""
    open_levels: list[str] = []
    for token in state.tokens:
        if token.type == "heading_open":
            open_levels = [*(tag for tag in open_levels if tag < token.tag), token.tag]
        if token.type in {"heading_open", "heading_close"}:
            token.tag = f"h{min(len(open_levels) + 1, 6)}"


# With images off, `![a](url)` is a link that someone has to choose to follow.
_MARKDOWN = MarkdownIt("js-default", {"breaks": True, "linkify": True, "tasklists": True})
_MARKDOWN.disable("image").use(formulas.plugin).use(code_blocks.plugin).use(tables.plugin)
_MARKDOWN.linkify = _BareLinks()
# The inline rule links "https://…". This one would guess, and make a link of "README.md".
_MARKDOWN.core.ruler.disable("linkify")
_MARKDOWN.core.ruler.push("align_by_class", _align_by_class)
_MARKDOWN.core.ruler.push("nest_headings", _nest_headings)
_MARKDOWN.block.ruler.before("table", "meter", _meter, {"alt": ["paragraph", "reference"]})
_MARKDOWN.inline.ruler.before("text", "meter", _meter)
