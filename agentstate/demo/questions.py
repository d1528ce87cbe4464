"""Reads a question about a table by plain rules. Every word must be understood, or none is."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from agentstate.core.searching import stem

KEYWORDS = {
    ("measure", "total"): "total|sum|add up",
    ("measure", "average"): "average|mean|avg",
    ("measure", "median"): "median",
    ("measure", "maximum"): "max|maximum|highest|largest|biggest",
    ("measure", "minimum"): "min|minimum|lowest|smallest",
    ("measure", "count"): "count|how many|number of",
    ("by", ""): "by|per|for each|in each|for every|grouped by|broken down by",
    ("is", "is"): "is|are|was|were|equals|=",
    (
        "is",
        "is not",
    ): "is not|are not|not|except|except for|excluding|without|other than|outside|!=",
    ("compare", "over"): "over|above|more than|greater than|>",
    ("compare", "under"): "under|below|less than|fewer than|<",
    ("compare", "at least"): "at least|>=",
    ("compare", "at most"): "at most|<=",
    ("or", ""): "or",
    ("export", ""): "export|download",
    ("format", "csv"): "csv",
    ("format", "json"): "json",
    ("filler", ""): "a|again|all|an|and|as|calculate|can|column|compute|data|did|do|does|entries|"
    "file|for|from|give|has|have|how much|i|in|it|lines|me|of|only|overall|please|records|rows|s|"
    "show|table|tell|that|the|there|this|to|value|we|what|when|where|whose|with|you",
}
_PIECE = re.compile(r"(?<![\w-])-?\d+(?:,\d{3})*(?:\.\d+)?(?![\w-]|[.,]\d)|[<>!]?=|[<>]|[^\W_]+")


class Unclear(Exception):
    """Its message says what was not understood."""


class Token(NamedTuple):
    kind: str
    value: str
    words: str = ""
    columns: tuple[str, ...] = ()  # For a cell's value: the columns that have it.


@dataclass
class Question:
    measure: str | None = None
    column: str | None = None
    by: str | None = None
    where: list[dict[str, Any]] = field(default_factory=list)
    export: bool = False
    format: str | None = None

    @property
    def asks_for_figures(self) -> bool:
        return bool(self.measure or self.column or self.by or self.where)


def read(text: str, kinds: dict[str, str], values: dict[str, list[str]]) -> Question:
    """`kinds` says which columns hold numbers, and `values` what the others hold."""
    tokens, question = _tokens(text, kinds, values), Question()
    if "or" in (token.kind for token in tokens) and len({t.columns for t in tokens} - {()}) != 1:
        raise Unclear("I can use “or” only between values of one column.")
    while tokens:
        tokens = _take(question, tokens, kinds)
    if question.asks_for_figures:
        _complete(question, kinds)
    return question


def _take(question: Question, tokens: list[Token], kinds: dict[str, str]) -> list[Token]:
    """Put what the first tokens say into the question, and return the rest."""
    match tokens:
        case [("by", *_), ("column", name, *_), *rest] if not question.by:
            question.by = name
        case [("measure", name, *_), *rest] if question.measure in {None, name}:
            question.measure = name
        case [("column", *_), ("is", "is", *_), ("compare", *_), *_]:
            return [tokens[0], *tokens[2:]]
        case [("column", name, *_), ("compare", test, *_), ("number", value, *_), *rest]:
            question.where.append({"column": name, "test": test, "values": [value]})
        case [("compare", *_), ("number", *_), *_] if question.where:
            return [Token("column", question.where[-1]["column"]), *tokens]
        case [("column", name, *_), ("is", test, *_), ("number" | "word", value, *_), *rest]:
            _add_value(question, name, test, value)
        case [("column", name, *_), ("is", test, *_), ("cell", value, _, among), *rest] if (
            name in among
        ):
            _add_value(question, name, test, value)
        case [("column", name, *_), ("cell", value, _, among), *rest] if name in among:
            _add_value(question, name, "is", value)
        case [("is", "is not", *_), ("column", name, *_), ("cell", value, _, among), *rest] if (
            name in among
        ):
            _add_value(question, name, "is not", value)
        case [("is", test, *_), ("cell", value, _, [name]), *rest]:
            _add_value(question, name, test, value)
        case [("cell", value, _, [name]), *rest]:  # In "except North and South", both are left out.
            last = question.where[-1] if question.where else {}
            _add_value(question, name, last["test"] if last.get("column") == name else "is", value)
        case [("cell", value, _, among), *_]:
            raise Unclear(f"“{value}” is in {' and in '.join(among)}. Name the column before it.")
        case [("column", name, *_), *rest] if (
            _is_filtered(question, name) and kinds[name] == "text"
        ):
            pass  # As in "the North region".
        case [("column", name, *_), *rest] if not question.column:
            question.column = name
        case [("export", *_), *rest]:
            question.export = True
        case [("format", name, *_), *rest]:
            question.format = name
        case [("is", "is", *_) | ("or", *_), *rest]:
            pass
        case _:
            raise Unclear(f"I do not know what to make of “{tokens[0].words}” there.")
    return rest


def _add_value(question: Question, column: str, test: str, value: str) -> None:
    for condition in question.where:
        if (condition["column"], condition["test"]) == (column, test):
            condition["values"].append(value)
            return
    question.where.append({"column": column, "test": test, "values": [value]})


def _is_filtered(question: Question, column: str) -> bool:
    return any(condition["column"] == column for condition in question.where)


def _complete(question: Question, kinds: dict[str, str]) -> None:
    if question.measure == "count":
        if question.column:  # "How many regions?", or "How many units?"
            question.measure = "distinct" if kinds[question.column] == "text" else "total"
        return
    compared = [one["column"] for one in question.where if kinds[one["column"]] == "number"]
    numeric = [name for name, kind in kinds.items() if kind == "number"]
    likely = compared if len(compared) == 1 and "year" not in compared[0].lower() else numeric
    if not question.column and len(likely) != 1:
        raise Unclear("Say which column to measure.")
    question.column, question.measure = question.column or likely[0], question.measure or "total"


def _tokens(text: str, kinds: dict[str, str], values: dict[str, list[str]]) -> list[Token]:
    keywords = {_key(p): Token(*token) for token, all_ in KEYWORDS.items() for p in all_.split("|")}
    columns = {_key(re.sub(r"\s*[(\[].*[)\]]$", "", name)): Token("column", name) for name in kinds}
    if len(columns) < len(kinds):  # Their units tell them apart.
        columns = {}
    columns |= {_key(name): Token("column", name) for name in kinds}
    columns |= {_key(re.sub("(?<=[a-z])(?=[A-Z])", " ", n)): Token("column", n) for n in kinds}
    cells: dict[tuple[str, ...], Token] = {}
    for name, value in ((name, value) for name, held in values.items() for value in held):
        among = cells[key].columns if (key := _words(value)) in cells else ()
        cells[key] = Token("cell", value, columns=tuple(dict.fromkeys([*among, name])))

    words, tokens = _words(text), list[Token]()
    while words:
        for size in range(min(len(words), 12), 0, -1):
            phrase, key = words[:size], tuple(map(stem, words[:size]))
            meanings = columns.get(key), cells.get(phrase), keywords.get(key)
            if any(meanings):
                break
        rest = words[size:]
        token = _likeliest(*meanings, tokens, rest, columns) or _unknown(phrase[0])
        tokens += [token._replace(words=" ".join(phrase))] if token.kind != "filler" else []
        words = rest
    return tokens


def _likeliest(
    column: Token | None,
    cell: Token | None,
    keyword: Token | None,
    before: list[Token],
    after: tuple[str, ...],
    columns: dict[tuple[str, ...], Token],
) -> Token | None:
    """Choose among the meanings of a word such as "total", which may name a column too."""
    if not keyword:
        return column or cell
    if cell and (not after or any(t.value in cell.columns for t in before[-2:])):
        return cell
    if column and keyword.kind == "measure":
        following = tuple(stem(word) for word in after if word not in {"of", "the"})
        measures_another = any(following[: len(name)] == name for name in columns)
        return keyword if measures_another else column
    return column if column and (before or after) else keyword


def _unknown(word: str) -> Token:
    is_number = re.fullmatch(r"-?[\d,]+(\.\d+)?", word, re.ASCII)
    return Token("number", word.replace(",", "")) if is_number else Token("word", word)


def _words(text: str) -> tuple[str, ...]:
    return tuple(_PIECE.findall(text.casefold()))


def _key(name: str) -> tuple[str, ...]:
    return tuple(map(stem, _words(name)))
