"""A PDF's pages by PDFium, and its form and comments by pypdf."""

import io
import time
from collections.abc import Iterator
from typing import Any

import pypdf
import pypdfium2
from pypdfium2 import raw

from agentstate.conversations.extraction import extracts, pdf_layout
from agentstate.conversations.extraction.extracts import Extract, Section, Unreadable
from agentstate.conversations.extraction.images import LONGEST_SIDE

PICTURE_SHARE = 0.04  # Of a page. Less than this is a logo.
SCAN_SHARE, SCAN_TEXT = 0.9, 500  # A picture behind this much text has been recognised already.
DRAWING_PATHS, DRAWING_TEXT = 20, 100  # Letters that were turned into outlines, or a diagram.
RULES = range(4, 5000)  # How many lines a page with a table has. More would take too long.


def read(content: bytes) -> Extract:
    document, pages, pictures = _opened(content), list[list[pdf_layout.Line]](), []
    for index in range(min(len(document), extracts.MAX_PAGES)):
        if time.process_time() > extracts.MAX_SECONDS * 2 / 3:
            break
        lines = [*pdf_layout.lines_of(page := document[index])]
        objects = [*page.get_objects()]
        paths = sum(item.type == raw.FPDF_PAGEOBJ_PATH for item in objects)
        if _has_picture(page, objects, paths, sum(len(line.text) for line in lines)):
            pictures.append(index + 1)
        has_rules = lines and paths in RULES and not page.get_rotation()
        pages.append(
            pdf_layout.with_ruled_tables(lines, content, index + 1) if has_rules else lines
        )
        page.close()
    reader = pypdf.PdfReader(io.BytesIO(content))
    levels, sections = pdf_layout.heading_levels(pages), []
    for number, lines in enumerate(pages, start=1):
        parts = [pdf_layout.as_markdown(lines, levels), *_comments(reader.pages[number - 1])]
        parts += [extracts.PICTURE_PAGE] if number in pictures else []
        if text := "\n\n".join(filter(None, parts)):
            sections.append(Section(text, number))
    gaps = []
    if len(pages) < len(document):
        gaps.append(f"Pages {len(pages) + 1} to {len(document)} were not read: it is too long.")
    if document.count_attachments():
        gaps.append("The files that are attached to it were not read.")
    if not (fields := "\n".join(_form_fields(reader))) and reader.xfa:
        gaps.append("Its XFA form was not read. Print it to a new PDF.")
    return Extract(sections, pictures, gaps, len(document), reader.is_encrypted, fields)


def pictures(content: bytes, numbers: list[int]) -> Iterator[bytes]:
    (document := _opened(content)).init_forms()
    for number in numbers:
        if not 0 < number <= len(document):
            raise Unreadable(f"It has no page {number}.")
        page = document[number - 1]
        image = page.render(scale=(LONGEST_SIDE - 1) / max(page.get_size())).to_pil()
        image.convert("RGB").save(encoded := io.BytesIO(), "JPEG", quality=85)
        yield encoded.getvalue()


def _opened(content: bytes) -> Any:
    try:
        return pypdfium2.PdfDocument(content)
    except pypdfium2.PdfiumError as error:
        if error.err_code == raw.FPDF_ERR_PASSWORD:
            raise Unreadable("The PDF is locked with a password.") from error
        raise


def _has_picture(page: Any, objects: list[Any], paths: int, characters: int) -> bool:
    images = [item for item in objects if item.type == raw.FPDF_PAGEOBJ_IMAGE]
    share = sum(map(_area, images)) / max(page.get_width() * page.get_height(), 1)
    if share >= SCAN_SHARE and characters >= SCAN_TEXT:
        return False
    is_drawn = characters < DRAWING_TEXT and (paths >= DRAWING_PATHS or bool(images))
    return bool(share >= PICTURE_SHARE or is_drawn)


def _area(item: Any) -> float:
    """An image fills the unit square, scaled by its own matrix and by those of its containers."""
    matrix = item.get_matrix()
    scale: float = abs(matrix.a * matrix.d - matrix.b * matrix.c)
    return scale * _area(item.container) if item.container else scale


def _comments(page: pypdf.PageObject) -> Iterator[str]:
    for reference in page.annotations or []:
        annotation = reference.get_object() or {}
        if annotation.get("/Subtype") not in {"/Link", "/Widget"} and annotation.get("/Contents"):
            yield f"[Comment: {annotation['/Contents']}]"


def _form_fields(reader: pypdf.PdfReader) -> Iterator[str]:
    for name, field in (reader.get_fields() or {}).items():
        is_push_button = field.field_type == "/Btn" and (field.flags or 0) & 1 << 16
        if field.field_type and not is_push_button:
            label = f"{name} ({field.alternate_name})" if field.alternate_name else name
            yield f"[Form field {label}: {_value_of(field)}]"


def _value_of(field: Any) -> str:
    value = field.value.get_object() if hasattr(field.value, "get_object") else field.value
    if field.field_type == "/Sig":
        return "has a signature, which was not checked" if value else "not signed"
    if field.field_type == "/Btn":
        choice = str(value or "/Off").removeprefix("/")
        if choice == "Off":
            return "not ticked"
        return "ticked" if choice in {"Yes", "On"} else f"ticked: {choice}"
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value or "(empty)")
