"""Which kind a file is. Its first bytes count before its name, which people get wrong."""

import re
from enum import StrEnum

PDF = "application/pdf"

_IMAGE_SIGNATURES = {
    b"\x89PNG\r\n\x1a\n": "png",
    b"\xff\xd8\xff": "jpeg",
    b"GIF8": "gif",
    b"WEBP": "webp",
}
_OFFICE_PARTS = re.compile(rb"word/document|xl/workbook|ppt/presentation|opendocument\.spreadsheet")
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"  # Also a newer file that has a password.
_HTML = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html)", re.IGNORECASE)


class Kind(StrEnum):
    PDF = "pdf"
    OFFICE = "office"
    OLD_OFFICE = "old_office"
    HTML = "html"
    OTHER = "other"  # Text, or nothing that can be read.


def of(name: str, content: bytes) -> Kind:
    if is_pdf(content):
        return Kind.PDF
    if content.startswith(b"PK"):
        is_named_so = name.lower().endswith((".docx", ".xlsx", ".pptx"))
        if is_named_so or _OFFICE_PARTS.search(content):
            return Kind.OFFICE
    if content.startswith(_OLD_OFFICE):
        return Kind.OLD_OFFICE
    return Kind.HTML if is_named_html(name) or _HTML.match(content[:1024]) else Kind.OTHER


def is_named_html(name: str) -> bool:
    return name.lower().endswith((".html", ".htm", ".xhtml"))


def is_named_table(name: str) -> bool:
    return name.lower().endswith((".csv", ".tsv"))


def is_pdf(content: bytes) -> bool:
    return content[:1024].lstrip(b"\xef\xbb\xbf \t\r\n\0").startswith(b"%PDF")


def of_image(content: bytes) -> str | None:
    """The image's type. Only these types are shown inline: SVG can carry scripts."""
    signature = content[8:] if content.startswith(b"RIFF") else content
    known = _IMAGE_SIGNATURES.items()
    return next((kind for start, kind in known if signature.startswith(start)), None)
