"""How a model is shown images and PDFs. Their bytes stay in storage until a request needs them."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import lru_cache

from django.core.files.storage import default_storage

from agentstate.accounts import scope
from agentstate.conversations import artifacts, documents, pictures
from agentstate.conversations.messages import Attachment, Message
from agentstate.conversations.models import Conversation
from agentstate.core import exact
from agentstate.core.tokens import estimate

# A PDF beyond either limit goes as text.
MAX_PDF_SIZE = 10 * 2**20
MAX_PDF_PAGES = 100
# Estimates that err high. By the last, the default context holds at most about 20 MB of files.
TOKENS_A_PAGE, TOKENS_AN_IMAGE, PIXELS_A_TOKEN, BYTES_A_TOKEN = 1600, 600, 750, 350

NO_IMAGES = "This model does not take the image."
NO_TEXT = "The PDF has no text, only pictures, and cannot be shown to this model."


@dataclass(frozen=True)
class Abilities:
    images: bool | None  # None: they are only named, for the reader to fetch.
    pdfs: bool | None  # None: not known, so one is sent only if it has no text.


@dataclass(frozen=True)
class ShownFile(Attachment):
    """An attachment as one model gets it. A PDF's `preview` is its text."""

    tokens: int = 0  # What it takes up as bytes. 0 if it is not sent so.
    problem: str = ""  # Why the model learns nothing of what is in it.
    path: str = ""
    picture: pictures.Picture | None = None

    def without_bytes(self, why: str = "") -> "ShownFile":
        problem = why or (NO_IMAGES if self.picture else NO_TEXT)
        return replace(self, tokens=0, problem="" if self.preview else problem)

    def content(self) -> tuple[bytes, str]:
        """Its bytes, and their media type."""
        if self.picture:
            return self.picture.content, self.picture.media_type
        return _read(self.path), documents.PDF


def as_bytes(message: Message) -> list[ShownFile]:
    return [file for file in message.attachments if isinstance(file, ShownFile) and file.tokens]


def without_bytes(message: Message, only: Collection[str] | None, why: str = "") -> Message:
    """With the text of PDFs in their place, and only the names of images."""
    chosen = {file.id: file for file in as_bytes(message) if only is None or file.id in only}
    files = (chosen[f.id].without_bytes(why) if f.id in chosen else f for f in message.attachments)
    return replace(message, attachments=tuple(files)) if chosen else message


def problems(messages: list[Message]) -> str:
    files = [
        file for message in messages for file in message.attachments if isinstance(file, ShownFile)
    ]
    return " ".join(f"{file.name} was not read. {file.problem}" for file in files if file.problem)


def shown(
    conversation: Conversation, messages: list[Message], abilities: Abilities, budget: int
) -> list[Message]:
    """The messages, with a `ShownFile` for each image and PDF. `budget` is the context's size."""
    kinds = (documents.PDF,) if abilities.images is None else (documents.PDF, "image/")

    def is_document(file: Attachment) -> bool:
        return file.preview is None and file.media_type.startswith(kinds)

    wanted = {file.id for message in messages for file in message.attachments if is_document(file)}
    if not wanted:
        return messages
    # By the conversation's own list, since an imported message may name anything.
    with scope.of_organisation(conversation.organisation_id):
        stored = conversation.artifacts.filter(key__in=exact.clean([*wanted]))
        paths = {key: artifacts.path_of(conversation, key) for (key,) in stored.values_list("key")}

    def show(file: Attachment) -> Attachment:
        is_stored = is_document(file) and file.id in paths
        return _shown(file, paths[file.id], abilities, budget) if is_stored else file

    return [
        replace(message, attachments=tuple(map(show, message.attachments))) for message in messages
    ]


def _shown(attachment: Attachment, path: str, abilities: Abilities, budget: int) -> ShownFile:
    file = ShownFile(**vars(attachment), path=path)
    found = _opened(path, file.media_type == documents.PDF, characters=budget)
    if isinstance(found, str):
        return replace(file, problem=found)
    if isinstance(found, pictures.Picture):
        tokens = max(found.pixels // PIXELS_A_TOKEN, len(found.content) // BYTES_A_TOKEN)
        file = replace(file, picture=found, tokens=max(tokens, TOKENS_AN_IMAGE))
        return file if abilities.images else file.without_bytes()
    tokens = max(found.pages * TOKENS_A_PAGE + estimate(found.text), file.size // BYTES_A_TOKEN)
    file = replace(file, preview=found.text or None, tokens=tokens)
    is_taken = not found.text if abilities.pdfs is None else abilities.pdfs
    fits = file.size <= MAX_PDF_SIZE and found.pages <= MAX_PDF_PAGES and tokens <= budget / 2
    return file if is_taken and fits and not found.is_encrypted else file.without_bytes()


@lru_cache(maxsize=128)  # Every step sends them again, and a stored file never changes.
def _opened(path: str, is_pdf: bool, characters: int) -> pictures.Picture | documents.Pdf | str:
    try:
        if not is_pdf:
            return pictures.read(_read(path))
        pdf = documents.read_pdf(_read(path))
    except documents.Unreadable as problem:
        return str(problem)
    except FileNotFoundError:
        return "It is no longer in storage."
    if len(pdf.text) <= characters:
        return pdf
    more = f"[Of {len(pdf.text):,} characters. Go on with read_artifact, at offset {characters}.]"
    return replace(pdf, text=f"{pdf.text[:characters]}\n{more}")


def _read(path: str) -> bytes:
    with default_storage.open(path) as file:
        return bytes(file.read())
