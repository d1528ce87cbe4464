"""Reading PDFs and text for a model. What cannot be read raises `Unreadable`, with a sentence."""

import io
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from agentstate.conversations import tables

PDF = "application/pdf"
# A PDF is read until it passes any of these.
MAX_PAGES = 500
MAX_TEXT = 2_000_000
MAX_DRAWING = 16 * 2**20  # Bytes of its pages' instructions. Each MiB takes a few seconds.

_SIGNATURES = {
    b"\x89PNG\r\n\x1a\n": "png",
    b"\xff\xd8\xff": "jpeg",
    b"GIF8": "gif",
    b"WEBP": "webp",
}


class Unreadable(ValueError):
    pass


@dataclass(frozen=True)
class Pdf:
    text: str  # Empty if its pages are only pictures.
    pages: int
    is_encrypted: bool  # It opens with no password, but providers refuse it.


def image_kind(content: bytes) -> str | None:
    """The image's type, from its bytes.

    Only these types are shown inline: SVG can carry scripts.
    """
    signature = content[8:] if content.startswith(b"RIFF") else content
    return next((kind for start, kind in _SIGNATURES.items() if signature.startswith(start)), None)


def is_pdf(content: bytes) -> bool:
    return content[:1024].lstrip(b"\xef\xbb\xbf \t\r\n\0").startswith(b"%PDF")


def text_of(content: bytes) -> str:
    if is_pdf(content):
        if text := read_pdf(content).text:
            return text
        raise Unreadable("The PDF has no text: its pages are pictures.")
    if (decoded := tables.decode(content)) is None:
        raise Unreadable("That file is not text.")
    return decoded


@lru_cache(maxsize=2)  # A model reads a long one in many calls, and each page takes some 30 ms.
def read_pdf(content: bytes) -> Pdf:
    import pypdf  # Slow to import. It is pure Python, so a hostile file cannot crash a worker.

    pages: list[str] = []
    try:
        reader = pypdf.PdfReader(io.BytesIO(content))
        count, length, drawn = len(reader.pages), 0, 0
        for page in islice(reader.pages, MAX_PAGES):
            contents = page.get_contents()
            drawn += len(contents.get_data()) if contents is not None else 0
            if length > MAX_TEXT or drawn > MAX_DRAWING:
                break
            pages.append(page.extract_text().strip())
            length += len(pages[-1])
        fields = reader.get_form_text_fields()
    except pypdf.errors.FileNotDecryptedError as error:
        raise Unreadable("The PDF is locked with a password.") from error
    except Exception as error:  # A damaged file makes it raise anything.
        raise Unreadable("The PDF is damaged.") from error
    if not count:
        raise Unreadable("The PDF has no pages.")
    parts = [f"[Page {number}]\n{text}" for number, text in enumerate(pages, start=1) if text]
    parts += [f"[Form field {name}: {value}]" for name, value in fields.items() if value]
    if parts and len(pages) < count:
        parts.append(f"[Pages {len(pages) + 1} to {count} were not read.]")
    return Pdf("\n\n".join(parts), count, reader.is_encrypted)
