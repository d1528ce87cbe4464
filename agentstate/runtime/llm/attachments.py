"""How a model is shown files. Their bytes stay in storage until a request needs them."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import lru_cache

from django.core.files.storage import default_storage

from agentstate.accounts import scope
from agentstate.conversations import artifacts
from agentstate.conversations.extraction import files, images, kinds
from agentstate.conversations.extraction.extracts import Extract, Unreadable
from agentstate.conversations.extraction.images import Picture
from agentstate.conversations.messages import Attachment, Message
from agentstate.conversations.models import Conversation
from agentstate.core import exact
from agentstate.core.tokens import estimate

# A PDF beyond either limit goes as text.
MAX_PDF_SIZE = 10 * 2**20
MAX_PDF_PAGES = 100
MAX_PICTURES = 20  # Of one file.
# Estimates that err high. By the last, the default context holds at most about 20 MB of files.
TOKENS_A_PAGE, TOKENS_AN_IMAGE, PIXELS_A_TOKEN, BYTES_A_TOKEN = 1600, 600, 750, 350

NO_IMAGES = "This model does not take the image."
GONE = "It is no longer in storage."


@dataclass(frozen=True)
class Abilities:
    images: bool | None  # None: they are only named, for the reader to fetch.
    pdfs: bool


@dataclass(frozen=True)
class ShownFile(Attachment):
    """An attachment as one model gets it. Its `preview` is its text, if it is not an image."""

    tokens: int = 0  # What it takes up as bytes. 0 if none are sent.
    problem: str = ""  # Why the model learns nothing of what is in it.
    path: str = ""
    extract: Extract | None = None  # Without its text.
    is_whole_pdf: bool = False
    pictures: tuple[Picture, ...] = ()  # The image, or the first of the extract's pictures.

    @property
    def part_id(self) -> str:
        """Names the bytes that are sent, for the record of what a provider has refused."""
        return _pictures_id(self) if self.extract and not self.is_whole_pdf else self.id

    @property
    def not_read(self) -> str:
        is_partial = self.extract and not self.is_whole_pdf
        return self.extract.not_read(len(self.pictures)) if self.extract and is_partial else ""

    def without_bytes(self, why: str = "") -> "ShownFile":
        problem = "" if self.extract else why or NO_IMAGES
        return replace(self, tokens=0, problem=problem, is_whole_pdf=False, pictures=())

    def contents(self) -> list[tuple[bytes, str]]:
        """The bytes to send, each with its media type."""
        if self.is_whole_pdf:
            return [(_read(self.path), kinds.PDF)]
        return [(picture.content, picture.media_type) for picture in self.pictures]

    def in_words(self, about: str) -> str:
        if self.problem:
            return f"[{about} You cannot read it. {self.problem}]"
        if not self.extract or self.is_whole_pdf:  # Providers drop a form's values.
            return f"[{about}]\n{self.extract.form_fields if self.extract else ''}".strip()
        remarks = [about]
        if shown := ", ".join(map(str, self.extract.pictures[: len(self.pictures)])):
            noun = "pages" if self.extract.pdf_pages else "pictures"
            remarks.append(f"These of its {noun} follow as images: {shown}.")
        if self.not_read:
            remarks.append(f"{self.not_read} Say so if that matters.")
        return f"[{' '.join(remarks)} Its text:]\n{self.preview or '(It has none.)'}"


def as_bytes(message: Message) -> list[ShownFile]:
    return [file for file in message.attachments if isinstance(file, ShownFile) and file.tokens]


def without_bytes(message: Message, only: Collection[str] | None, why: str = "") -> Message:
    """With only the text of files, and the names of images."""
    chosen = {file.id: file for file in as_bytes(message) if only is None or file.id in only}
    kept = (chosen[f.id].without_bytes(why) if f.id in chosen else f for f in message.attachments)
    return replace(message, attachments=tuple(kept)) if chosen else message


def problems(messages: list[Message]) -> str:
    """Sentences for the user on what the model was not shown of these messages' files."""
    return " ".join(
        f"{file.name} was not read. {file.problem}"
        if file.problem
        else f"{file.name} was read in part. {file.not_read}"
        for message in messages
        for file in message.attachments
        if isinstance(file, ShownFile) and (file.problem or file.not_read)
        # A tool may hand over any file, which need not be for the model.
        if not (message.role == "tool" and file.problem == files.UNKNOWN_KIND)
    )


def shown(
    conversation: Conversation,
    messages: list[Message],
    abilities: Abilities,
    budget: int,
    refused: Collection[str] = (),
) -> list[Message]:
    """The messages, with a `ShownFile` for each file whose preview is not enough.

    `budget` is the context's size. `refused` has the `part_id`s that the provider does not take.
    """

    def needs_reading(file: Attachment, message: Message) -> bool:
        if _is_image(file):
            return abilities.images is not None
        if file.preview is None or kinds.is_named_html(file.name):
            return True
        # A table or a tool's long result is data, of which the beginning shows the shape.
        return message.role == "user" and not file.table and len(file.preview) >= artifacts.PREVIEW

    wanted = {
        f.id for message in messages for f in message.attachments if needs_reading(f, message)
    }
    if not wanted:
        return messages
    # By the conversation's own list, since an imported message may name anything.
    with scope.of_organisation(conversation.organisation_id):
        stored = conversation.artifacts.filter(key__in=exact.clean([*wanted]))
        paths = {key: artifacts.path_of(conversation, key) for (key,) in stored.values_list("key")}

    def show(attachment: Attachment, message: Message) -> Attachment:
        if not (needs_reading(attachment, message) and attachment.id in paths):
            return attachment
        file = ShownFile(**vars(attachment), path=paths[attachment.id])
        if _is_image(file):
            return _image(file, is_taken=bool(abilities.images) and file.id not in refused)
        takes_pictures = bool(abilities.images) and _pictures_id(file) not in refused
        return _document(file, budget, abilities.pdfs and file.id not in refused, takes_pictures)

    return [
        replace(message, attachments=tuple(show(file, message) for file in message.attachments))
        for message in messages
    ]


def _is_image(file: Attachment) -> bool:
    return file.preview is None and file.media_type.startswith("image/")


def _pictures_id(file: Attachment) -> str:
    return f"{file.id}/pictures"


def _image(file: ShownFile, *, is_taken: bool) -> ShownFile:
    if isinstance(picture := _opened_image(file.path), str):
        return replace(file, problem=picture)
    file = replace(file, pictures=(picture,), tokens=_tokens_of(picture))
    return file if is_taken else file.without_bytes()


def _document(file: ShownFile, budget: int, takes_pdf: bool, takes_pictures: bool) -> ShownFile:
    if isinstance(found := _opened_document(file.path, file.name, characters=budget), str):
        return replace(file, problem=found)
    extract, text = found
    file = replace(file, extract=extract, preview=text)
    tokens = max(extract.pdf_pages * TOKENS_A_PAGE + estimate(text), file.size // BYTES_A_TOKEN)
    fits = file.size <= MAX_PDF_SIZE and tokens <= budget / 2 and not extract.is_encrypted
    if takes_pdf and fits and 0 < extract.pdf_pages <= MAX_PDF_PAGES:
        return replace(file, is_whole_pdf=True, tokens=tokens)
    if takes_pictures and extract.pictures:
        for picture in _pictures_in(file.path, file.name, (*extract.pictures[:MAX_PICTURES],)):
            if (tokens := file.tokens + _tokens_of(picture)) > budget / 2:
                break
            file = replace(file, pictures=(*file.pictures, picture), tokens=tokens)
    return file


def _tokens_of(picture: Picture) -> int:
    by_size = len(picture.content) // BYTES_A_TOKEN
    return max(picture.pixels // PIXELS_A_TOKEN, by_size, TOKENS_AN_IMAGE)


# Every step sends the files again, and a stored file never changes.


@lru_cache(maxsize=128)
def _opened_image(path: str) -> Picture | str:
    try:
        return images.read(_read(path))
    except Unreadable as problem:
        return str(problem)
    except FileNotFoundError:
        return GONE


@lru_cache(maxsize=128)
def _opened_document(path: str, name: str, characters: int) -> tuple[Extract, str] | str:
    try:
        extract = files.extract(name, _read(path))
    except Unreadable as problem:
        return str(problem)
    except FileNotFoundError:
        return GONE
    if (length := len(text := extract.text)) > characters:
        more = f"[Of {length:,} characters. Go on with read_artifact, at offset {characters}.]"
        text = f"{text[:characters]}\n{more}"
    return replace(extract, sections=[]), text


@lru_cache(maxsize=32)
def _pictures_in(path: str, name: str, numbers: tuple[int, ...]) -> list[Picture]:
    """Empty if one is damaged. They are then among what the model and the user are told of."""
    try:
        return [*map(images.read, files.pictures(name, _read(path), numbers))]
    except (Unreadable, FileNotFoundError):
        return []


def _read(path: str) -> bytes:
    with default_storage.open(path) as file:
        return bytes(file.read())
