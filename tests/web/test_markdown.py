"""What a reply's Markdown becomes."""

import re
import time

import pytest

from agentstate.core.searching import TextQuery
from agentstate.web.common import markup, text

X_SQUARED = "<msup><mi>x</mi><mn>2</mn></msup>"


def words(html):
    return re.sub("<[^>]+>", "", html).strip()


@pytest.mark.parametrize(
    ("source", "is_display"),
    [
        ("So $x^2$.", False),
        ("面积是$x^2$。", False),
        ("the $x^2$th", False),
        ("So $ x^2 $.", False),
        (r"So \(x^2\).", False),
        ("| a |\n| - |\n| $x^2$ |", False),
        ("So $$x^2$$.", True),
        (r"So \[ x^2 \].", True),
        ("So:\n$$\nx^2\n=\n- 1\n$$\nand on", True),
        ("1. Then\n   \\[\n   x^2\n   \\]", True),
        ("$$x^2 \\\\ y \\tag{1}$$", True),
    ],
)
def test_a_formula_becomes_mathml(source, is_display):
    html = text.markdown(source)
    assert (X_SQUARED in html, 'display="block"' in html) == (True, is_display)


@pytest.mark.parametrize(
    "source",
    [
        "$5 and $10",
        "From $5-$10, or US$5/CA$10 (or $7)",
        "5 $ or 10 $, and 5$ or 10$",
        "$HOME/$USER and ${a}${b}",
        "$$ or $$$ restaurants",
    ],
)
def test_prices_and_variables_are_left_alone(source):
    assert text.markdown(source) == f'<p dir="auto">{source}</p>\n'


def test_markdown_takes_no_character_from_a_formula():
    assert words(text.markdown(r"$a*b*c_1 + d_2$ is \(50%\)")) == "a\u2217b\u2217c1+d2 is 50%"


@pytest.mark.parametrize(
    "source",
    [
        r"$\unknown_a *b* \{c\}$",
        "$$" + "{" * 3900 + "$$",
        r"$$\def\a{" + r"\hat" * 400 + "}" + r"\a" * 90 + " x$$",
    ],
    ids=["unknown", "deep", "macro"],
)
def test_a_formula_that_cannot_be_drawn_is_shown_as_written(source):
    assert words(text.markdown(source)) == source


def test_text_in_a_formula_stays_text():
    html = text.markdown(r"$\text{<a style=y>} \color{red}{z}$").replace("&nbsp;", " ")
    assert ("<a" in html, "&lt;a style=y&gt;" in html) == (False, True)
    assert not re.search(r"<[^>]* style=", html)


def test_code_is_not_a_formula():
    assert "<math" not in text.markdown("`$x^2$` costs $5 `a$`\n\n```\n$$\nx\n$$\n```")


def test_code_is_coloured_and_stays_whole():
    html = text.markdown("```Python\nif a < 1:\n\tprint('<b>')  # Hi\n```")
    assert all(
        part in html for part in ['class="keyword">if<', 'class="comment"># Hi<', "data-copy"]
    )
    assert words(html) == "PythonCopyif a &lt; 1:\n\tprint('&lt;b&gt;')  # Hi"


def test_a_page_that_is_short_of_time_drops_the_colours_first(monkeypatch):
    with markup.budget(10):
        later = time.thread_time() + 6
        monkeypatch.setattr(time, "thread_time", lambda: later)
        html = text.markdown("**b**\n```python\nif a: pass\n```")
    assert ("<strong>" in html, "keyword" in html) == (True, False)


@pytest.mark.parametrize(
    ("source", "addresses"),
    [
        ("See https://example.com/a_b_c.", ["https://example.com/a_b_c"]),
        ("(https://example.com/a_(b))", ["https://example.com/a_(b)"]),
        ("见https://example.com/a。然后", ["https://example.com/a"]),
        ("README.md, main.py and `https://example.com`", []),
    ],
)
def test_a_bare_address_is_a_link(source, addresses):
    assert re.findall('href="([^"]+)"', text.markdown(source)) == addresses


def test_task_lists_and_aligned_columns():
    html = text.markdown("- [x] One\n- [ ] Two\n\n| a | b | c |\n| -: | :-: | - |\n| 1 | 2 | 3 |")
    assert ["checked" in box for box in re.findall("<input[^>]*disabled[^>]*>", html)] == [
        True,
        False,
    ]
    assert re.findall(r'<td(?: class="(\w+)")?>', html) == ["right", "center", ""]


def test_headings_go_down_from_the_pages_own_without_a_gap():
    assert re.findall(r"</h(\d)", text.markdown("### A\n##### B\n### C\n# D\n### E")) == [*"23223"]


def test_a_search_marks_words_and_never_markup():
    html = text.markdown('[strong](https://example.com "a > strong") **amp** & $x$ <i>')
    marked = text.marked(html, TextQuery("strong amp x i"))
    assert re.findall("<mark>(.*?)</mark>", marked) == ["strong", "amp", "i"]
    assert re.sub("</?mark>", "", marked) == html


@pytest.mark.parametrize("prefix", ["", "> ", "  "])
@pytest.mark.parametrize(
    ("row", "cells"),
    [
        ("| `a | b` | or | last |", ["a | b", "or", "last"]),
        ("| $|x|$ | $P(A|B)$ | last |", ["|x|", "P(A|B)", "last"]),
        (r"| \(|x|\) | a \| b | last |", ["|x|", "a | b", "last"]),
        ("`a||b` | | last", ["a||b", "", "last"]),
        ("| $5 | 6$ | last |", ["$5", "6$", "last"]),
        ("| one | too | many | last |", ["one", "too", "many | last"]),
    ],
)
def test_a_tables_row_keeps_all_its_cells(prefix, row, cells):
    html = markup.as_html("\n".join(prefix + line for line in ["| a | b | c |", "|-|-|-|", row]))

    assert [words(cell) for cell in re.findall("<td>(.*?)</td>", html, re.S)] == cells


@pytest.mark.parametrize("before", ["", "A sentence.\n", "> ", "- "])
def test_so_does_its_header(before):
    indent = {"> ": "> ", "- ": "  "}.get(before, "")
    html = markup.as_html(f"{before}| `a | b` | $P(A|B)$ |\n{indent}|-|-|\n{indent}| 1 | 2 |")

    first, second = re.findall("<th>(.*?)</th>", html, re.S)
    assert (words(first), "<math" in second, html.count("<td>")) == ("a | b", True, 2)


@pytest.mark.parametrize(
    "prices", ["$5/month or 50$/year", "from $5 to 10$ each", "$5/mo,50$/yr", "$5每月或50$每年"]
)
def test_from_one_price_to_another_is_no_formula(prices):
    assert words(markup.as_html(prices)) == prices


@pytest.mark.parametrize("formula", ["$2x + 3y$", "$2ab$", r"$5 \times 10$", "$2^n$", "$3/4$"])
def test_a_formula_may_begin_with_a_number(formula):
    assert "<math" in markup.as_html(formula)


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("See **[Memory](https://example.com/memory/)**.", "See Memory."),
        ("![A chart](/files/1/) of [sales](/chats/2/)", "A chart of sales"),
        ("Call handlers[name](event)", "Call handlers[name](event)"),
        ("# Leave\nAsk in C# terms", "Leave\nAsk in C# terms"),
    ],
)
def test_an_excerpt_shows_a_link_by_its_words(written, shown):
    assert text.no_markup(written) == shown


@pytest.mark.parametrize(
    ("length", "shown"), [(30, "See the Memory page for more."), (12, "See the Mem…")]
)
def test_an_excerpt_that_ends_inside_a_link_shows_no_address(length, shown):
    written = "See [the Memory page](https://example.com/memory/) for more."
    assert text.excerpt(written, length) == shown
