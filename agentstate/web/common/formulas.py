"""TeX formulas in Markdown, as MathML. Browsers draw that with no script and no downloaded font."""

import re
import sys
from html import escape
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from math_core import LatexError, LatexToMathML

MAX_LENGTH = 4000
# The converter recurses in native code, where running out of stack would end the process. Each of
# these may take 2 KiB of it, and a macro could multiply them.
MAX_OPENERS = 500
_OPENER = re.compile(r"[\\{(\[]")
_DEFINES_A_MACRO = re.compile(r"\\([egx]?def|let|[a-z]+command|Declare[A-Za-z]+)(?![A-Za-z])")

TAGS = {
    *["math", "menclose", "mfrac", "mi", "mmultiscripts", "mn", "mo", "mover", "mpadded"],
    *["mphantom", "mprescripts", "mroot", "mrow", "mspace", "msqrt", "mstyle", "msub", "msubsup"],
    *["msup", "mtable", "mtd", "mtext", "mtr", "munder", "munderover"],
}
ATTRIBUTES = {
    *["accent", "accentunder", "columnspan", "data-style", "depth", "display", "displaystyle"],
    *["form", "height", "largeop", "linethickness", "lspace", "mathvariant", "maxsize", "minsize"],
    *["movablelimits", "notation", "rspace", "scriptlevel", "stretchy", "symmetric", "width"],
}

_CLOSERS = {"$$": "$$", "\\[": "\\]"}
_TEX = r"(?:[^$\\`\n]|\\.)+?"
_WORD_GOES_ON = r"(?!th\b|s\b)[A-Za-z0-9_{$]"  # As in "$HOME/$USER", but not in "$n$th".
_INLINE = re.compile(
    "|".join(
        [
            r"\$\$(?P<dollars>[^`$](?:[^`$]|\\\$)*)\$\$(?!\$)",
            r"\\\[(?![\w ]*\w\\\])(?P<brackets>[^`]+?)\\\]",  # Not "\[1\]", which is an escape.
            r"\\\(([^`]+?)\\\)",
            # A price has a space before the next dollar sign, or a digit after it: "$5 and $10".
            rf"(?<![A-Za-z0-9$])\$(?![\s,.;:?)/])({_TEX})(?<![\s(])(?<!\*\*)\$(?!{_WORD_GOES_ON})",
            rf"(?<![\d$] )\$ (?=[^$]*[\\^=])({_TEX}) \$(?![\w$]| \d)",
        ]
    )
)
# From a price to the next, as in "$5/month or 50$": a number, then a word, and no sign of TeX.
_BETWEEN_PRICES = re.compile(
    r"\$(?=\d)(?=.*(?:(?<![^\W_])[^\W\d_]{2}|[^\W\x00-\u03ff]))[^\\^_={]+\$"
)
_STYLE = re.compile(r"(<\w+[^<>]*) style=")
_CONVERTER = LatexToMathML(fancy_error=False, allow_unreliable_rendering=True)


def plugin(markdown: MarkdownIt) -> None:
    interrupts = ["paragraph", "reference", "blockquote", "list"]
    markdown.block.ruler.before("fence", "formula", _block, {"alt": interrupts})
    markdown.inline.ruler.before("escape", "formula", _inline)
    markdown.add_render_rule("formula", _rendered)


def match_at(text: str, start: int, end: int = sys.maxsize) -> re.Match[str] | None:
    """Match an inline formula that starts at `start`."""
    if not text.startswith(("$", "\\"), start):
        return None
    found = _INLINE.match(text, start, min(end, start + MAX_LENGTH))
    return None if found and _BETWEEN_PRICES.fullmatch(found[0]) else found


def _block(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """Take a formula that has lines to itself, before one of them is read as a list or a rule."""

    def line(number: int) -> str:
        return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]].strip()

    start = state.bMarks[first] + state.tShift[first]
    if not (closer := _CLOSERS.get(state.src[start : start + 2])) or closer in line(first)[2:]:
        return False
    source = line(first)
    for number in range(first + 1, end):
        source += f"\n{line(number)}"
        if len(source) > MAX_LENGTH or "`" in line(number):
            return False
        if closer in line(number):
            break
    if len(source) < 5 or not source.endswith(closer):
        return False
    if not silent:
        state.line = number + 1
        _fill(state.push("formula", "math", 0), source, source[2:-2], is_display=True)
    return True


def _inline(state: StateInline, silent: bool) -> bool:
    found = match_at(state.src, state.pos, state.posMax)
    if not (found and found.lastindex):
        return False
    if not silent:
        token = state.push("formula", "math", 0)
        _fill(token, found[0], found[found.lastindex], is_display=bool(found.lastgroup))
    state.pos = found.end()
    return True


def _fill(token: Token, source: str, tex: str, *, is_display: bool) -> None:
    """Convert now, while the parser's meter is running. What is not valid TeX is shown as it is."""
    if not (mathml := _mathml(tex, is_display=is_display)):
        token.content = f'<span class="plain">{escape(source)}</span>'
    elif is_display:
        token.content = f'<span class="formula" tabindex="0">{mathml}</span>'
    else:
        token.content = mathml


def _mathml(tex: str, *, is_display: bool) -> str | None:
    if len(_OPENER.findall(tex)) > MAX_OPENERS or _DEFINES_A_MACRO.search(tex):
        return None
    tex = re.sub(r"(?<!\\)%", r"\\%", tex)  # To TeX, "50% off" would end in a comment.
    if is_display and "\\begin" not in tex and re.search(r"\\\\|\\tag", tex):
        tex = f"\\begin{{gather*}}{tex}\\end{{gather*}}"  # Only there do lines and tags count.
    try:
        mathml = _CONVERTER.convert_with_local_state(tex, displaystyle=is_display)
    except LatexError:
        return None
    # The content security policy allows no inline style, so the stylesheet reads the attribute.
    return _STYLE.sub(r"\1 data-style=", mathml)


def _rendered(renderer: Any, tokens: list[Token], index: int, *rest: Any) -> str:
    return tokens[index].content
