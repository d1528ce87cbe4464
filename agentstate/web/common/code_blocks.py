"""A block of code in Markdown: its language, a button that copies it, and colours."""

import time
from functools import cache
from html import escape
from itertools import groupby
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from pygments import token as kinds
from pygments.lexer import Lexer
from pygments.lexers import get_all_lexers, get_lexer_by_name

MAX_COLOURED = 20_000  # Characters in one block.
MAX_LINE = 500  # A lexer cannot be interrupted within a match, and some are slow on long lines.

# The first that a token belongs to is its class in the stylesheet.
COLOURS = {
    "comment": [kinds.Comment, kinds.Generic.Prompt],
    "keyword": [kinds.Keyword, kinds.Operator.Word, kinds.Name.Tag, kinds.Generic.Subheading],
    "string": [kinds.String, kinds.Generic.Inserted],
    "number": [kinds.Number, kinds.Name.Builtin, kinds.Name.Attribute, kinds.Name.Variable],
    "name": [kinds.Name.Function, kinds.Name.Class, kinds.Name.Decorator],
    "deleted": [kinds.Generic.Deleted],
}
LANGUAGES = {
    *["Bash", "Bash Session", "C", "C#", "C++", "CSS", "Dart", "Diff", "Docker", "Elixir", "Go"],
    *["GraphQL", "HTML", "Haskell", "INI", "JSON", "JSX", "Java", "JavaScript", "Kotlin", "Lua"],
    *["Makefile", "PHP", "PowerShell", "Python", "Ruby", "Rust", "S", "SQL", "Scala", "Swift"],
    *["TOML", "TSX", "TeX", "Terraform", "TypeScript", "XML", "YAML"],
}
_ALIASES = {
    alias for name, all_, *_ in get_all_lexers(False) if name in LANGUAGES for alias in all_
}


def plugin(markdown: MarkdownIt) -> None:
    for rule in ("fence", "code_block"):
        markdown.add_render_rule(rule, _rendered)


def _rendered(renderer: Any, tokens: list[Token], index: int, options: Any, env: Any) -> str:
    code, language = tokens[index].content, tokens[index].info.strip().partition(" ")[0][:30]
    html = _coloured(code, language.lower(), until=env["colours_end"]) or escape(code)
    return (
        f'<div class="code"><div class="code-bar">{escape(language)}'
        f'<button class="quiet" data-copy>Copy</button></div><pre><code>{html}</code></pre></div>'
    )


def _coloured(code: str, language: str, until: float) -> str | None:
    if language not in _ALIASES or len(code) > MAX_COLOURED or time.thread_time() > until:
        return None
    if any(len(line) > MAX_LINE for line in code.split("\n")):
        return None
    pieces = []
    tokens = _lexer(language).get_tokens_unprocessed(code)
    for colour, run in groupby(tokens, lambda token: _colour_of(token[1])):
        if time.thread_time() > until:
            return None
        pieces.append((colour, "".join(text for _, _, text in run)))
    if "".join(text for _, text in pieces) != code:  # What is copied must be what was written.
        return None
    return "".join(
        f'<span class="{colour}">{escape(text)}</span>' if colour else escape(text)
        for colour, text in pieces
    )


@cache
def _lexer(language: str) -> Lexer:
    return get_lexer_by_name(language, startinline=True)  # PHP need not begin with "<?php".


@cache
def _colour_of(kind: Any) -> str:
    return next((name for name, any_of in COLOURS.items() if any(kind in k for k in any_of)), "")
