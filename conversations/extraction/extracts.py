"""What reading a file gives, and the limits of reading."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Self

MAX_PAGES = 2000
MAX_TEXT = 4_000_000  # Characters.
MAX_SECONDS = 90  # Of processor time, for one file.
MAX_MEMORY = 2**30
PICTURE_PAGE = "[This page is a picture, or has one. What the picture shows is not in this text.]"


class Unreadable(ValueError):
    """Its message is a sentence for the user."""


@dataclass(frozen=True)
class Section:
    text: str  # Markdown.
    page: int | None = None  # Or the number of a slide.


@dataclass(frozen=True)
class Extract:
    sections: list[Section]
    # The numbers of a PDF's pages that have a picture, or of another file's pictures.
    pictures: list[int] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # Sentences on what else was not read.
    pdf_pages: int = 0
    is_encrypted: bool = False  # It opens with no password, but providers refuse it.
    form_fields: str = ""

    @classmethod
    def restored(cls, fields: dict[str, Any]) -> Self:
        return cls([Section(**section) for section in fields.pop("sections")], **fields)

    @property
    def all_sections(self) -> list[Section]:
        fields = [Section(f"# Form fields\n\n{self.form_fields}")] if self.form_fields else []
        return [*self.sections, *fields]

    @property
    def text(self) -> str:
        return "\n\n".join(
            f"[Page {section.page}]\n{section.text}" if section.page else section.text
            for section in self.all_sections
        )

    def not_read(self, pictures_shown: int = 0) -> str:
        """Sentences on all that a reader of the text, and of the first pictures, does not learn."""
        if not (unseen := self.pictures[pictures_shown:]):
            return " ".join(self.gaps)
        several, listed = len(unseen) > 1, _ranges(unseen)
        if self.pdf_pages:
            what = f"The pictures on pages {listed}" if several else f"The picture on page {listed}"
        else:
            what = f"Pictures {listed}" if several else f"Picture {listed}"
        return " ".join([f"{what} {'were' if several else 'was'} not read.", *self.gaps])

    def within_limit(self) -> Self:
        kept, room = [], MAX_TEXT
        for section in self.sections:
            kept.append(replace(section, text=section.text[:room]))
            if (room := room - len(section.text)) < 0:
                gap = f"What follows its first {MAX_TEXT:,} characters was not read."
                return replace(self, sections=kept, gaps=[*self.gaps, gap])
        return self


def as_table(rows: Iterable[Sequence[str]]) -> str:
    """A Markdown table. The first row is its header."""
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    cells[1:1] = [["---"] * max(map(len, cells))] if cells else []
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def _ranges(numbers: list[int]) -> str:
    """Such as "1, 3 to 5"."""
    grouped = groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    runs = ([number for _, number in run] for _, run in grouped)
    return ", ".join(f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs)
