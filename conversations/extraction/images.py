"""Makes an image fit for a model, in bounded memory."""

import io
import math
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING

from agentstate.conversations.extraction.extracts import Unreadable

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 80_000_000
MAX_WEBP_PIXELS = 25_000_000  # Its decoder holds four copies.
LONGEST_SIDE = 1568  # Pixels. Providers scale larger images down to about this.
MAX_SIZE = 2**20  # A larger one is encoded anew.
_FORMATS = ["PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP"]
_PNG = b"\x89PNG\r\n\x1a\n"
_ORIENTATION = 0x0112  # In EXIF.
_STRIP_ROWS = 64  # Of the shrunken image.
# A file of 1 MB can take 320 MB decoded, so a process decodes one at a time.
_decoder = ThreadPoolExecutor(1, thread_name_prefix="pictures")
_BLOCK_SIZE = 64 * 2**20  # malloc gives blocks of over 32 MiB back to the system.


@dataclass(frozen=True)
class Picture:
    content: bytes
    media_type: str
    pixels: int


def read(content: bytes) -> Picture:
    """The image upright, and in a size and a format that every provider takes."""
    return _decoder.submit(_read, content).result()


def _read(content: bytes) -> Picture:
    from PIL import Image

    Image.core.set_block_size(_BLOCK_SIZE)  # type: ignore[attr-defined]
    content = _without_damaged_extras(content)
    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            return _fitted(image, content)
    except Unreadable:
        raise
    except Image.DecompressionBombError as error:
        raise _too_large(MAX_PIXELS) from error
    except Exception as error:
        kinds = "PNG, JPEG, GIF, WebP, TIFF or BMP"
        raise Unreadable(f"The image is damaged, or is not {kinds}.") from error


def _without_damaged_extras(content: bytes) -> bytes:
    """Drop a PNG's optional chunks that have a bad checksum, as browsers do. Pillow refuses it."""
    if not content.startswith(_PNG):
        return content
    kept, at = [_PNG], len(_PNG)
    while (chunk := content[at : at + int.from_bytes(content[at : at + 4]) + 12])[4:8].isalpha():
        is_optional = chunk[4:5].islower()
        if not is_optional or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            kept.append(chunk)
        at += len(chunk)
    return b"".join([*kept, content[at:]])


def _fitted(image: "Image", content: bytes) -> Picture:
    from PIL import Image, ImageOps

    most = MAX_WEBP_PIXELS if image.format == "WEBP" else MAX_PIXELS
    if image.width * image.height > most:
        raise _too_large(most)
    is_small = max(image.size) <= LONGEST_SIDE and len(content) <= MAX_SIZE
    is_plain = image.format in {"PNG", "JPEG"} and image.mode != "CMYK"
    image.draft(None, (LONGEST_SIDE, LONGEST_SIDE))  # A JPEG can be decoded smaller.
    image.load()
    orientation = image.getexif().get(_ORIENTATION, 1)
    if is_small and is_plain and orientation == 1:
        return Picture(content, Image.MIME[image.format or ""], image.width * image.height)
    shrunk = _shrunk_on_white(image)
    shrunk.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    shrunk.getexif()[_ORIENTATION] = orientation
    ImageOps.exif_transpose(shrunk).save(encoded := io.BytesIO(), "JPEG", quality=88)
    return Picture(encoded.getvalue(), "image/jpeg", shrunk.width * shrunk.height)


def _shrunk_on_white(image: "Image") -> "Image":
    """Shrink an image onto white, a strip at a time, so that no second full-size copy is made."""
    from PIL import Image

    factor = max(1, max(image.size) // LONGEST_SIDE)
    size = math.ceil(image.width / factor), math.ceil(image.height / factor)
    shrunk, rows = Image.new("RGB", size, "white"), factor * _STRIP_ROWS
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        if strip.mode.startswith("I;16"):  # Converting would clip its greys, not scale them.
            strip = strip.convert("I").point(lambda grey: grey / 256)
        strip = strip.convert("RGBA").reduce(factor)
        shrunk.paste(strip, (0, top // factor), strip)
    return shrunk


def _too_large(most: int) -> Unreadable:
    return Unreadable(f"The image has more than {most // 10**6} megapixels.")
