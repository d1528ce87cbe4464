"""A table's row keeps all its cells, though a `|` in code or a formula looks like a border."""

import re
import time

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_block.table import getLine, table
from markdown_it.rules_core import StateCore
from markdown_it.token import Token

from agentstate.web.common import formulas

_EDGES = re.compile(r"^[ \t>]*(?:(?:[-*+]|\d+[.)]) +(?=\|))?\|?|(?<!\\)\|$")
_RULE = re.compile(r"[ \t|:-]+")
_BORDER = re.compile(r"(?<!\\)\|")
_PIECE = re.compile(r"\\\||(`+)(?!`).*?(?<!`)\1(?!`)|`+|[^\\`$|]+|.")


def plugin(markdown: MarkdownIt) -> None:
    markdown.block.ruler.at("table", _table, {"alt": ["paragraph", "reference"]})
    markdown.core.ruler.after("block", "whole_rows", _split_rows_again)


def _table(state: StateBlock, line: int, end_line: int, silent: bool) -> bool:
    """A header that seems to have too many cells begins no table, so try without its inner `|`."""
    if table(state, line, end_line, silent):
        return True
    if line + 1 >= end_line or not _RULE.fullmatch(getLine(state, line + 1)):
        return False
    source, start, end = state.src, state.bMarks[line] + state.tShift[line], state.eMarks[line]
    cells = _cells(source[start:end], state.env["ends"])
    state.src = source[:start] + "|".join(cell.replace("|", " ") for cell in cells) + source[end:]
    try:
        return table(state, line, end_line, silent)
    finally:
        state.src = source


def _split_rows_again(state: StateCore) -> None:
    """The parser has split each row at every `|`, and dropped the cells that were too many."""
    lines = state.src.split("\n")
    row, cells = "", list[Token]()
    for token in state.tokens:
        if token.type == "tr_open" and token.map:
            row, cells = _EDGES.sub("", lines[token.map[0]].rstrip()), []
        elif token.type == "inline":
            cells.append(token)
        elif token.type == "tr_close" and len(_BORDER.split(row)) > len(cells):
            texts = _cells(row, state.env["ends"])
            last = len(cells) - 1
            texts = [*texts[:last], "|".join(texts[last:]), *[""] * len(cells)]
            for cell, text in zip(cells, texts, strict=False):
                cell.content = text.strip().replace("\\|", "|")


def _cells(row: str, ends: float) -> list[str]:
    cells, at = [""], 0
    while piece := formulas.match_at(row, at) or _PIECE.match(row, at):
        if time.thread_time() > ends:  # The parser's meter then has the text shown plain.
            return [row]
        if piece[0] == "|":
            cells.append("")
        else:
            cells[-1] += piece[0]
        at = piece.end()
    return cells
