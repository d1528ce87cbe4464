"""What an admin or the operator does to documents: adding, opening and removing them.

Each change takes its collection's lock first, as indexing does.
"""

import hashlib
import re
import unicodedata
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from typing import IO, Any

from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.db.models import OuterRef, QuerySet, Subquery

from agentstate.accounts import scope
from agentstate.accounts.models import Member, require_admin_or_operator
from agentstate.audit.events import record
from agentstate.conversations import artifacts, storage
from agentstate.core import database, exact, names
from agentstate.core.refusals import Conflict, Invalid
from agentstate.documents import audiences, index
from agentstate.documents.audiences import Readers
from agentstate.documents.models import (
    MAX_NAME,
    Audience,
    Collection,
    Document,
    Passage,
    Retrieval,
    Version,
)
from agentstate.jobs import queue
from agentstate.jobs.models import Job

LANE = "all"  # One job indexes at a time, since it keeps a core busy.
TOO_LARGE = f"It is larger than {artifacts.MAX_SIZE // 2**20} MiB."


class Gone(Conflict):
    def __init__(self) -> None:
        super().__init__("That has been deleted.")


class Change(StrEnum):
    ADDED = "added"
    UPDATED = "updated"
    UNCHANGED = "unchanged"


@dataclass(frozen=True)
class Upload:
    name: str
    file: IO[bytes]
    folder: str = ""
    readers: Readers | None = None  # None: those that it has, or else its collection's.


def ensure(organisation_id: int, name: str, *, by: Member | None) -> Collection:
    """A new collection is open to every member."""
    require_admin_or_operator(by)
    if not re.fullmatch(names.COLLECTION, name):
        raise Invalid("A collection's name is 1 to 50 letters, digits, - or _.", field="collection")
    with scope.of_organisation(organisation_id):
        audience = audiences.ensure(organisation_id, audiences.EVERY_MEMBER)
        collection, is_new = Collection.objects.get_or_create(
            organisation_id=organisation_id, name=name, defaults={"audience": audience}
        )
        if is_new:
            _record("collection.added", collection, by)
    return collection


def add(collection: Collection, upload: Upload, *, by: Member | None) -> tuple[Document, Change]:
    """Store a file as a document, or as a new version of the one of its name, to be indexed."""
    require_admin_or_operator(by)
    name, content = clean_name(upload.name), upload.file.read(artifacts.MAX_SIZE + 1)
    sha256, folder = hashlib.sha256(content).hexdigest(), _clean_folder(upload.folder)
    with locked(collection):
        document = collection.documents.filter(name=name).first()
        latest = document and document.latest
        if document and latest and latest.sha256 == sha256:
            _add_again(document, latest, upload.readers, by)
            return document, Change.UNCHANGED
        if document and folder and document.folder not in {"", folder}:
            raise Conflict(
                f"A document of this name came from the folder {document.folder}. "
                "Rename this file, or add it alone to replace that one."
            )
        audience = upload.readers and audiences.ensure(collection.organisation_id, upload.readers)
        document = document or collection.documents.create(
            organisation_id=collection.organisation_id,
            name=name,
            folder=folder,
            audience=audience or collection.audience,
            follows_collection=not audience,
        )
        version = _add_version(document, content, sha256)
        if upload.readers:
            _open_with(document, version, upload.readers, by)
        facts = {"version": version.number, "sha256": sha256, "size": version.size}
        readers = audiences.readers_in(version.next_audience or document.audience)
        _record("document.added", collection, by, document, **facts, **readers.facts)
    return document, Change.UPDATED if latest else Change.ADDED


def clean_name(given: str) -> str:
    if not 0 < len(name := _normalised(given)) <= MAX_NAME:
        raise Invalid(f"A document's name is 1 to {MAX_NAME} characters.", field="name")
    return name


def missing_from(collection: Collection, folder: str, names: Iterable[str]) -> QuerySet[Document]:
    """The documents that came from this folder, which now has only files of these names."""
    from_folder = collection.documents.filter(folder=_clean_folder(folder)).exclude(folder="")
    return from_folder.exclude(name__in=[*map(_normalised, names)]).order_by("name")


def open_collection(collection: Collection, readers: Readers, *, by: Member | None) -> None:
    """Set who may read its documents, except those that have readers of their own."""
    require_admin_or_operator(by)
    with locked(collection):
        audience = audiences.ensure(collection.organisation_id, readers)
        database.update(collection, audience=audience)
        collection.documents.filter(follows_collection=True).update(audience=audience)
        _record("collection.access_set", collection, by, **readers.facts)


def open_document(document: Document, readers: Readers | None, *, by: Member | None) -> None:
    """Give a document readers of its own. With None, it has its collection's."""
    require_admin_or_operator(by)
    with locked_document(document) as collection:
        document.versions.update(next_audience=None)
        audience = audiences.ensure(collection.organisation_id, readers) if readers else None
        if (audience and audience.pk) != document.own_audience_id:
            set_audience(document, audience)
            facts = readers.facts if readers else {"follows_collection": True}
            _record("document.access_set", collection, by, document, **facts)


def set_audience(document: Document, audience: Audience | None) -> None:
    effective = audience or document.collection.audience
    database.update(document, audience=effective, follows_collection=not audience)
    index.set_audience(document)


def remove_document(document: Document, *, by: Member | None) -> None:
    """Delete a document with all its versions. Chats keep the passages that they were given."""
    require_admin_or_operator(by)
    with locked_document(document) as collection:
        _record("document.deleted", collection, by, document)
        index.remove(document=document)
        _delete(collection.documents.filter(pk=document.pk))


def remove_collection(collection: Collection, *, by: Member | None) -> None:
    require_admin_or_operator(by)
    with locked(collection):
        Collection.objects.select_for_update().get(pk=collection.pk)  # No search is counted now.
        _record("collection.deleted", collection, by, documents=collection.documents.count())
        index.remove(collection=collection)
        _delete(collection.documents.all())
        collection.searches.all().delete()
        collection.delete()


def delete_versions(versions: QuerySet[Version]) -> None:
    # Waits for a chat that is being given one of them.
    held = versions.select_for_update(of=["self"]).order_by("pk")
    for organisation_id, path in held.values_list("organisation", "path"):
        if path:
            storage.discard(organisation_id, path)
    Passage.objects.filter(version__in=versions).delete()
    versions.delete()


def queue_indexing(organisation_id: int) -> None:
    """Needs the organisation's scope. A job that is running may have passed the new work by."""
    waiting = Job.objects.filter(kind=Job.Kind.INDEXING, organisation=organisation_id)
    if not queue.make_due(waiting):
        queue.add(Job.Kind.INDEXING, organisation_id, lane=LANE)


@contextmanager
def locked(collection: Collection) -> Iterator[None]:
    """Enter its organisation's scope, lock it and read it again."""
    with scope.of_organisation(collection.organisation_id):
        try:
            collection.refresh_from_db(
                from_queryset=Collection.objects.select_for_update(no_key=True)
            )
        except Collection.DoesNotExist:
            raise Gone from None
        yield


@contextmanager
def locked_document(document: Document) -> Iterator[Collection]:
    with scope.of_organisation(document.organisation_id):
        collection = Collection(pk=document.collection_id, organisation_id=document.organisation_id)
        with locked(collection):
            try:
                document.refresh_from_db()
            except Document.DoesNotExist:
                raise Gone from None
            document.collection = collection
            yield collection


def _normalised(path: str) -> str:
    """The same for one file on any system: macOS keeps accents apart from their letters."""
    parts = unicodedata.normalize("NFC", exact.clean(path)).replace("\\", "/").split("/")
    return "/".join(" ".join(part.split()) for part in parts if part.strip(". "))


def _clean_folder(name: str) -> str:
    return unicodedata.normalize("NFC", exact.clean(name))[:255]


def _add_again(
    document: Document, latest: Version, readers: Readers | None, by: Member | None
) -> None:
    if latest.status == Version.Status.FAILED and latest.path:  # The cause may have passed.
        database.update(latest, status=Version.Status.QUEUED, problem="")
        queue_indexing(document.organisation_id)
    if readers:
        _open_with(document, latest, readers, by)


def _open_with(document: Document, version: Version, readers: Readers, by: Member | None) -> None:
    """Set the readers now, unless that would show an older version to someone new."""
    is_narrower = readers <= audiences.readers_in(document.audience)
    if is_narrower or document.current_id in {None, version.pk}:
        open_document(document, readers, by=by)
    else:
        database.update(version, next_audience=audiences.ensure(document.organisation_id, readers))


def _add_version(document: Document, content: bytes, sha256: str) -> Version:
    latest = document.latest
    version = Version(
        organisation_id=document.organisation_id,
        document=document,
        number=latest.number + 1 if latest else 1,
        size=len(content),
        sha256=sha256,
        next_audience=latest and latest.next_audience,
    )
    if len(content) > artifacts.MAX_SIZE:
        version.status, version.problem = Version.Status.FAILED, TOO_LARGE
    else:
        path = f"{document.organisation_id}/documents/{uuid.uuid4()}"
        version.path = default_storage.save(path, ContentFile(content))
        queue_indexing(document.organisation_id)
    version.save()
    database.update(document, latest=version)
    if latest and latest.pk != document.current_id:  # It never came into use.
        delete_versions(Version.objects.filter(pk=latest.pk))
    return version


def _delete(documents: QuerySet[Document]) -> None:
    versions = Version.objects.filter(document__in=documents)
    last_audience = Version.objects.filter(pk=OuterRef("version")).values("document__audience")
    current = Retrieval.objects.filter(version__in=documents.values("current"))
    current.update(audience=Subquery(last_audience))
    delete_versions(versions)
    documents.delete()


def _record(
    action: str,
    collection: Collection,
    by: Member | None,
    document: Document | None = None,
    /,
    **facts: Any,
) -> None:
    facts |= {"collection": collection.name} | ({"document": str(document.pk)} if document else {})
    content = {"document": document.name} if document else None
    record(action, collection.organisation_id, actor=by, facts=facts, content=content)
