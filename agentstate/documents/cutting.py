"""Cuts a document's text into passages, at headings and paragraphs. No word is left out."""

import csv
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from markdown_it import MarkdownIt

from agentstate.conversations import tables
from agentstate.conversations.extraction import files, kinds
from agentstate.conversations.extraction.extracts import Extract, Section, Unreadable, as_table
from agentstate.core import exact

MAX_LENGTH = 1500  # Characters.
# A shorter passage takes the next paragraph too. In bytes, since a Chinese character says more.
ENOUGH = 400
MAX_HEADING = 300
TABLE_LENGTH = 900

SENTENCE_END = r"[.!?।؟][\"'”\u2019)]*(?=\s)|[。\uff01\uff1f]"
_PARAGRAPH_END = re.compile(rf"\n\s*\n|(?:{SENTENCE_END})[ \t]*\n(?!\s*\n)")
_BREAKS = [re.compile(pattern) for pattern in (SENTENCE_END, r"\n", r"\s")]  # Best first.
_TABLE_HEAD = re.compile(r"\s*\|.*\n[ \t]*\|[-:| ]+\n")
_CONTROL = re.compile("[\0-\x08\x0e-\x1f\x7f\ufeff]")
_BLOCKS = MarkdownIt("commonmark").enable("table").disable("inline")


@dataclass(frozen=True)
class Piece:
    text: str
    heading: str
    page: int | None


def read(name: str, content: bytes) -> tuple[list[Piece], str]:
    """A file's passages, and sentences on what of it was not read. Raises `Unreadable`."""
    if content.startswith(rb"{\rtf"):
        raise Unreadable("It is in RTF. Save it as .docx.")
    extract = files.extract(name, content)
    if kinds.is_named_table(name) and kinds.of(name, content) == kinds.Kind.OTHER:
        with suppress(csv.Error):  # Then it is text like any other.
            extract = replace(extract, sections=[Section(_with_table(extract.text))])
    if not (pieces := [*cut(extract)]):
        raise Unreadable(f"It has no text. {extract.not_read()}".strip())
    return pieces, extract.not_read()


def cut(extract: Extract) -> Iterator[Piece]:
    path: dict[int, str] = {}  # The open headings, by level. They last from one page to the next.
    for section in extract.all_sections:
        text = _CONTROL.sub("", exact.clean("\n".join(section.text.splitlines())))
        lead = ""  # Headings that have no text of their own go with what follows.
        for level, title, marks, body in _under_headings(text):
            path = {above: path[above] for above in path if not level or above < level}
            path |= {level: title} if title else {}
            lead += marks
            if body.strip():
                yield from _pieces(lead, body, path, section.page)
                lead = ""
        yield from _pieces("", lead, path, section.page)


def _with_table(text: str) -> str:
    titles, rows = tables.titles_and_rows(text)
    return "\n\n".join([*titles, as_table(rows)])


def _under_headings(text: str) -> Iterator[tuple[int, str, str, str]]:
    """Each heading's level, title and own lines, and the text up to the next heading."""
    lines, tokens = [f"{line}\n" for line in text.split("\n")], _BLOCKS.parse(text)
    level, title, start, end = 0, "", 0, 0
    for index, token in enumerate(tokens):
        if token.type == "heading_open" and token.map and not token.level:
            yield level, title, "".join(lines[start:end]), "".join(lines[end : token.map[0]])
            level, title = int(token.tag[1]), " ".join(tokens[index + 1].content.split())
            start, end = token.map
    yield level, title, "".join(lines[start:end]), "".join(lines[end:])


def _pieces(lead: str, body: str, path: dict[int, str], page: int | None) -> Iterator[Piece]:
    heading = " \u203a ".join(title.strip("*_") for title in path.values())[-MAX_HEADING:]
    texts, has_body = [*_within_limit(lead)] or [""], False
    for part in (part for paragraph in _paragraphs(body) for part in _within_limit(paragraph)):
        is_full = has_body and len(texts[-1].encode()) >= ENOUGH
        if is_full or len(texts[-1]) + len(part.rstrip()) > MAX_LENGTH:
            texts.append("")
        texts[-1] += part
        has_body = True
    return (Piece(text.strip(), heading, page) for text in texts if text.strip())


def _paragraphs(text: str) -> Iterator[str]:
    start = 0
    for end in [*(found.end() for found in _PARAGRAPH_END.finditer(text)), len(text)]:
        if text[start:end].strip():
            yield text[start:end]
            start = end


def _within_limit(paragraph: str) -> Iterator[str]:
    """Split a long paragraph into parts of like size. Each part of a table repeats its header."""
    head = _TABLE_HEAD.match(paragraph)
    if not head or head.end() > MAX_LENGTH - TABLE_LENGTH:
        yield from _split(paragraph, MAX_LENGTH, _BREAKS)
        return
    for rows in [*_split(paragraph[head.end() :], TABLE_LENGTH, _BREAKS[1:])] or [""]:
        yield f"{head[0]}{rows.rstrip()}\n\n"


def _split(text: str, longest: int, breaks: list[re.Pattern[str]]) -> Iterator[str]:
    start = 0
    while (left := len(text) - start) > longest:
        ideal = start + left // math.ceil(left / longest)
        end = ideal
        for pattern in breaks:
            if ends := [
                m.end() for m in pattern.finditer(text, start + longest // 4, start + longest)
            ]:
                end = min(ends, key=lambda at: abs(at - ideal))
                break
        yield text[start:end]
        start = end
    if text[start:].strip():
        yield text[start:]
