"""The job that reads an organisation's new files, and then embeds their passages.

A new document can be found by its words as soon as it is read. A new version waits for its
vectors, and then replaces the old one in one transaction. Each step commits, so a kill loses one.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

from django.core.files.storage import default_storage
from django.db.models import Count, F, Q, QuerySet, Sum

from agentstate.accounts import scope
from agentstate.conversations.extraction.extracts import Unreadable
from agentstate.core import clock, database
from agentstate.core.leases import draining
from agentstate.documents import collections, cutting, index, vectors
from agentstate.documents.collections import Gone
from agentstate.documents.embedding import Embedder
from agentstate.documents.models import UNFINISHED, Collection, Document, Passage, Version
from agentstate.jobs import running
from agentstate.jobs.models import Job
from agentstate.jobs.running import JobFailed, JobLease, Postpone
from agentstate.memory.embedders import Unavailable

TURN = 60  # Seconds, after which another organisation's job may go first.
MAX_CRASHES = 5  # A file that kills its worker must not do so for ever.

Status = Version.Status


@dataclass(frozen=True)
class Progress:
    documents: int
    queued: int
    indexing: int
    failed: int
    passages: int
    embedded: int

    @property
    def is_busy(self) -> bool:
        return bool(self.queued or self.indexing)

    @property
    def share(self) -> float:
        """How far it has come, from 0 to 1."""
        read = 1 - self.queued / max(self.documents, 1)
        return read * (0.2 + 0.8 * self.embedded / max(self.passages, 1))


def progress_of(collection: Collection) -> Progress:
    """Needs the organisation's scope."""
    statuses = [Status.QUEUED, Status.INDEXING, Status.FAILED]
    counts = collection.documents.aggregate(
        documents=Count("pk"),
        passages=Sum("latest__passage_count", default=0),
        embedded=Sum("latest__embedded", default=0),
        **{status.value: Count("pk", filter=Q(latest__status=status)) for status in statuses},
    )
    return Progress(**counts)


def run_job(lease: JobLease, after_a_step: Callable[[], object] = bool) -> None:
    ends = time.monotonic() + TURN
    with closing(Embedder(vectors.model())) as embedder:
        while version := _next(lease.job.organisation_id):
            if draining.is_set() or time.monotonic() > ends:
                raise Postpone
            with suppress(Gone):
                if version.status == Status.INDEXING:
                    _embed(version, embedder)
                else:
                    job = lease.job
                    _read(
                        version,
                        has_crashed=job.error == running.CRASHED and job.failures >= MAX_CRASHES,
                    )
            lease.note_progress()
            after_a_step()


def finish(collection: Collection, show: Callable[[Progress], None]) -> str:
    """Run the job until the collection is indexed, or wait while a worker does.

    Returns the job's error if it fails meanwhile.
    """
    jobs = Job.objects.filter(kind=Job.Kind.INDEXING, organisation=collection.organisation_id)

    def is_busy() -> bool:
        with scope.of_organisation(collection.organisation_id):
            show(progress := progress_of(collection))
        return progress.is_busy

    with scope.of_organisation(collection.organisation_id):
        collections.queue_indexing(collection.organisation_id)
        epochs = dict(jobs.values_list("pk", "epoch"))
    while is_busy():
        with scope.everywhere():
            for job in jobs.filter(is_held=False, due_at__gt=clock.Now()):  # It is backing off.
                if job.epoch > epochs.get(job.pk, 0):
                    return job.error
            # Another organisation's, if its worker died and left the lane held.
            lane = Job.objects.filter(kind=Job.Kind.INDEXING, due_at__lte=clock.Now())
            first = lane.order_by("-is_held", "due_at").first()
        if not (first and running.run(first.pk, partial(run_job, after_a_step=is_busy))):
            time.sleep(0.5)
    return ""


def read_queued(organisation_id: int) -> None:
    """Make new documents searchable by their words now, without waiting for the job."""
    while (version := _next(organisation_id)) and version.status == Status.QUEUED:
        with suppress(Gone):
            _read(version)


def follow_model() -> None:
    """Have passages embedded again if the model has changed. Until then, their words find them."""
    if not (model := vectors.model()):
        return
    with scope.everywhere():
        outdated = Version.objects.filter(status=Status.READY).exclude(model=model)
        for organisation_id in {*outdated.values_list("organisation", flat=True)}:
            outdated.filter(organisation=organisation_id).update(status=Status.INDEXING, embedded=0)
            collections.queue_indexing(organisation_id)


def _unfinished(organisation_id: int) -> QuerySet[Version]:
    versions = Version.objects.filter(organisation=organisation_id, status__in=UNFINISHED)
    return versions.select_related("document")


def _next(organisation_id: int) -> Version | None:
    with scope.of_organisation(organisation_id):
        return _unfinished(organisation_id).order_by("-status", "pk").first()  # The queued first.


@contextmanager
def _unchanged(version: Version) -> Iterator[Document]:
    """Lock, and raise `Gone` if the version has been deleted or another process has gone on."""
    with collections.locked_document(document := version.document):
        same = {"status": version.status, "embedded": version.embedded}
        if not Version.objects.filter(pk=version.pk, **same).exists():
            raise Gone
        version.refresh_from_db(fields=["next_audience"])
        yield document


def _read(version: Version, *, has_crashed: bool = False) -> None:
    try:
        if has_crashed:
            raise Unreadable("Reading it was interrupted too many times.")
        with default_storage.open(version.path) as file:
            pieces, not_read = cutting.read(version.document.name, file.read())
    except (Unreadable, FileNotFoundError) as error:
        problem = str(error) if isinstance(error, Unreadable) else "It is missing from storage."
        with _unchanged(version):
            database.update(version, status=Status.FAILED, problem=problem)
        return
    with _unchanged(version) as document:
        ours = {"organisation_id": version.organisation_id, "version": version}
        passages = (Passage(**ours, number=n, **vars(piece)) for n, piece in enumerate(pieces, 1))
        Passage.objects.bulk_create(passages, batch_size=200)
        counts = {"passage_count": len(pieces), "not_read": not_read}
        database.update(version, status=Status.INDEXING, **counts)
        if not document.current_id:
            _publish(document, version)


def _embed(version: Version, embedder: Embedder) -> None:
    done = version.embedded if version.model == embedder.model else 0
    with scope.of_organisation(version.organisation_id):
        left = version.passages.filter(number__gt=done).defer("vectors", "signs")
        batch = [*left.order_by("number")[: index.BATCH]] if embedder.model else []
    sentences = [vectors.sentences(passage.text, passage.heading) for passage in batch]
    try:
        made = iter(
            embedder.embed([text for texts in sentences for text in texts]) if batch else []
        )
    except Unavailable as problem:
        _publish_without_vectors(version.organisation_id)
        raise JobFailed(
            f"Documents are found only by their words until the embedding model works. {problem}"
        ) from problem
    for passage, texts in zip(batch, sentences, strict=True):
        passage.vectors, passage.signs = vectors.packed([*islice(made, len(texts))])
    with _unchanged(version) as document:
        Passage.objects.bulk_update(batch, ["vectors", "signs"])
        if batch and document.current_id == version.pk:
            index.set_signs(document, batch, embedder.model)
        done = batch[-1].number if batch else version.passage_count
        status = Status.READY if done == version.passage_count else Status.INDEXING
        database.update(version, model=embedder.model, embedded=done, status=status)
        if status == Status.READY and document.current_id != version.pk:
            _publish(document, version)


def _publish_without_vectors(organisation_id: int) -> None:
    """An old version must not go on answering only because the model is down."""
    with scope.of_organisation(organisation_id):
        waiting = _unfinished(organisation_id).filter(status=Status.INDEXING)
        versions = [*waiting.exclude(document__current=F("pk"))]
    for version in versions:
        with suppress(Gone), _unchanged(version) as document:
            if document.current_id != version.pk:
                _publish(document, version)


def _publish(document: Document, version: Version) -> None:
    old = Version.objects.filter(pk=document.current_id or 0)
    index.remove(document=document)
    if version.next_audience:
        collections.set_audience(document, version.next_audience)
        database.update(version, next_audience=None)
    database.update(document, current=version)
    index.add(document, version)
    if old.select_for_update().first():
        # It stays if a chat was given any of it, so that a citation opens as it was then.
        collections.delete_versions(old.exclude(retrievals__isnull=False))
        Passage.objects.filter(version__in=old).update(vectors=None, signs=None)
        old.update(status=Status.REPLACED)
