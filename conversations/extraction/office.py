"""Word, Excel and PowerPoint files. Each is a ZIP, whose parts show what a converter passes by."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from zipfile import ZipFile

from defusedxml import ElementTree
from PIL import Image

from agentstate.conversations.extraction import images, sheets
from agentstate.conversations.extraction.extracts import Extract, Section, Unreadable

MAX_UNPACKED = 512 * 2**20
ICON = 100  # Pixels. A picture with no longer side is not worth a mention.

# Text that the converters leave out.
_OTHER_TEXT = {
    "Headers and footers": r"word/(header|footer)\d*\.xml",
    "Comments": r"\w+/(comments|threadedComments)[\w/]*\.xml",
    "Diagrams and text boxes": r"\w+/diagrams/data\d*\.xml|xl/drawings/drawing\d*\.xml",
}
_WORD_TEXT = re.compile(r"word/(document\d*|footnotes|endnotes)\.xml")
_PICTURE = re.compile(r"\w+/media/[^/]+\.(png|jpe?g|gif|bmp|tiff?|webp)", re.IGNORECASE)
_NOT_READ = re.compile(
    r"(word|xl)/charts/chart[^/]*\.xml|\w+/embeddings/[^/]*(?<!\.xlsx)|word/afchunk.*"
    r"|\w+/media/[^/]+\.(emf|wmf|svg|mp[34]|m4a|mov|wav)"
)
_UNCALCULATED = re.compile(rb"</f>\s*(<v\s*/>\s*|<v></v>\s*)?</c>")
_SLIDE = re.compile(r"<!-- Slide number: (\d+) -->")
_WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"


def read(content: bytes) -> Extract:
    package = ZipFile(io.BytesIO(content))
    if sum(part.file_size for part in package.infolist()) > MAX_UNPACKED:
        raise Unreadable(f"It unpacks to more than {MAX_UNPACKED // 2**20} MiB.")
    names, gaps, fields = package.namelist(), [], ""
    if word_parts := [*filter(_WORD_TEXT.fullmatch, names)]:
        # This also refuses broken XML, of which the converter would keep a part and say nothing.
        fields = "\n".join(f for name in word_parts for f in _drop_down_fields(package.read(name)))
        sections = [Section(_converted("DocxConverter", content))]
    elif "ppt/presentation.xml" in names:
        slides = _SLIDE.split(_converted("PptxConverter", content))[2::2]
        sections = [Section(text.strip(), number) for number, text in enumerate(slides, start=1)]
    else:
        workbook = sheets.read_workbook(content)
        sections, gaps = workbook.sections, workbook.gaps
        worksheets = (name for name in names if name.startswith("xl/worksheets/sheet"))
        if any(_UNCALCULATED.search(package.read(name)) for name in worksheets):
            gaps.append("Formulas that were saved with no result were not read.")
    if any(map(_NOT_READ.fullmatch, names)):
        gaps.append("The charts, drawings and embedded files in it were not read.")
    sections = [section for section in [*sections, *_other_text(package)] if section.text]
    numbers = [*range(1, len(_pictures_in(package)) + 1)]
    return Extract(sections, numbers, gaps, form_fields=fields)


def pictures(content: bytes, numbers: list[int]) -> Iterator[bytes]:
    names = _pictures_in(package := ZipFile(io.BytesIO(content)))
    for number in numbers:
        if not 0 < number <= len(names):
            raise Unreadable(f"It has no picture {number}.")
        yield images.read(package.read(names[number - 1])).content


def _converted(converter: str, content: bytes) -> str:
    import markitdown.converters  # Slow to import, and a workbook does without it.

    from agentstate.conversations.extraction import html

    limits = markitdown.ArchiveLimits(MAX_UNPACKED, MAX_UNPACKED, max_compression_ratio=2000)
    result = getattr(markitdown.converters, converter)().convert(
        io.BytesIO(content), markitdown.StreamInfo(), archive_limits=limits, **html.MARKDOWN_OPTIONS
    )
    return html.with_pictures_named(result.markdown)


def _other_text(package: ZipFile) -> Iterator[Section]:
    for heading, pattern in _OTHER_TEXT.items():
        names = [name for name in package.namelist() if re.fullmatch(pattern, name)]
        parts = [ElementTree.fromstring(package.read(name)) for name in names]
        paragraphs = (
            "".join(run.text or "" for run in paragraph.iterfind(".//{*}t")) or paragraph.text or ""
            for part in parts
            for paragraph in [*part.iterfind(".//{*}p"), *part.iterfind(".//{*}text")]
        )
        if texts := [*dict.fromkeys(filter(None, map(str.strip, paragraphs)))]:
            yield Section("\n\n".join([f"# {heading}", *texts]))


def _drop_down_fields(document: bytes) -> Iterator[str]:
    """Word's older drop-downs keep their choice as a number, and not in the text."""
    for field in ElementTree.fromstring(document).iterfind(f".//{_WORD}ffData[{_WORD}ddList]"):
        name, entries, chosen = (
            [element.get(f"{_WORD}val") for element in field.iter(f"{_WORD}{tag}")]
            for tag in ("name", "listEntry", "result")
        )
        if entries:
            yield f"[Form field {''.join(name)}: {entries[int(chosen[0]) if chosen else 0]}]"


def _pictures_in(package: ZipFile) -> list[str]:
    def is_icon(name: str) -> bool:
        with (
            suppress(OSError, Image.DecompressionBombError),
            Image.open(package.open(name)) as image,
        ):
            return max(image.size) <= ICON
        return False

    names = [name for name in package.namelist() if _PICTURE.fullmatch(name) and not is_icon(name)]
    return sorted(names, key=lambda name: (len(name.rpartition(".")[0]), name))
