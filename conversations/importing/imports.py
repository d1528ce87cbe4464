"""Importing a file: at once from the command line, or in the background from an upload."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import IO

from django.core.files import File
from django.core.files.storage import default_storage
from django.db import DataError, transaction

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.conversations import storage
from agentstate.conversations.importing import files, formats
from agentstate.conversations.importing.documents import Document
from agentstate.conversations.importing.storing import store
from agentstate.conversations.importing.trees import BadConversation
from agentstate.conversations.models import Import
from agentstate.conversations.signals import memory_found
from agentstate.core import exact
from agentstate.core.leases import LeaseLost, draining
from agentstate.core.refusals import Invalid, Refused
from agentstate.jobs import queue as job_queue
from agentstate.jobs.models import Job
from agentstate.jobs.running import JobLease, Postpone

MAX_FAILURES = 5  # A file that kills its importer must not do so for ever.
LANE = "all"  # One import at a time, since each keeps a core busy.
MAX_PROBLEMS = 100

_COUNTS = ["added", "updated", "unchanged", "broken", "memories"]
_PROGRESS = ["status", "detail", "progress", "problems", "notes", *_COUNTS]


def queue(file: File, *, by: Member) -> Import:
    upload = _new(file.name or "", by)
    default_storage.save(upload.path, file)
    upload.job = job_queue.add(Job.Kind.IMPORT, by.organisation_id, lane=LANE)
    upload.save(force_insert=True)
    return upload


def run_now(file: IO[bytes], name: str, size: int, *, by: Member) -> Import:
    """Import a file at once. If that is interrupted, run it again: nothing is added twice."""
    upload = _new(name, by)
    _run(upload, file, size, save_progress=lambda: None)
    return upload


def run_job(lease: JobLease) -> None:
    """The handler of an upload's job."""
    organisation_id = lease.job.organisation_id
    with scope.of_organisation(organisation_id):
        if not (upload := Import.objects.select_related("owner").filter(job=lease.job).first()):
            return  # Its owner has been erased.
        upload.status = Import.Status.RUNNING
        _save(upload)

    def save_progress() -> None:
        _save(upload)
        lease.renew()  # Its failures still count: each try reads the file's memories again.
        if draining.is_set():
            raise Postpone  # Another worker goes on from the last conversation that committed.

    if lease.job.failures >= MAX_FAILURES:
        upload.status, upload.detail = Import.Status.FAILED, "It was interrupted too many times."
    else:
        with default_storage.open(upload.path) as file:
            _run(upload, file, file.size, save_progress)
    with scope.of_organisation(organisation_id):
        _save(upload)
        lease.finish()
        storage.discard(organisation_id, upload.path)


def _new(name: str, owner: Member) -> Import:
    return Import(organisation_id=owner.organisation_id, owner=owner, name=exact.clean(name)[-200:])


def _run(upload: Import, file: IO[bytes], size: int, save_progress: Callable[[], None]) -> None:
    done = upload.handled
    try:
        found = files.documents(file, size, partial(_add_once, upload.notes))
        with closing(formats.recognised(found)) as documents:
            for document in documents:
                is_memory = formats.is_memory(document.value)
                if done and not is_memory:  # Reading a memory again changes nothing.
                    done -= 1
                    continue
                # The count commits with the conversation, so a resume skips exactly what is done.
                with scope.of_organisation(upload.organisation_id):
                    upload.progress = document.progress
                    (_import_memory if is_memory else _import_conversation)(upload, document)
                    save_progress()
        upload.status, upload.progress = Import.Status.COMPLETED, 1
    except Invalid as refusal:
        upload.status, upload.detail = Import.Status.FAILED, exact.clean(str(refusal))


def _import_memory(upload: Import, document: Document) -> None:
    if document.value.get("superseded_at"):
        _add_once(upload.notes, "Of a memory that was corrected, only the latest version came in.")
        return
    try:
        with transaction.atomic():
            answers = memory_found.send(Import, record=document.value, owner=upload.owner)
        for _, answer in answers:
            if isinstance(answer, str):
                _add_once(upload.notes, answer)
            elif answer:
                upload.memories += 1
    except (Refused, DataError) as error:
        _add_problem(upload, f"A memory at {document.place}", str(error))


def _import_conversation(upload: Import, document: Document) -> None:
    try:
        with transaction.atomic():
            outcome = store(tree := formats.read(document), upload.owner)
    except (BadConversation, Refused, DataError, ValueError) as error:
        problem = str(error)
    except KeyError as error:
        problem = f"it lacks {error}"
    except (TypeError, AttributeError):  # The readers take each value for the type it should be.
        problem = "a value in it is not of the expected type"
    else:
        setattr(upload, outcome, getattr(upload, outcome) + 1)
        for note in tree.notes:
            _add_once(upload.notes, note)
        return
    value = document.value if isinstance(document.value, dict) else {}
    names = (value.get(key) for key in ("title", "name", "id"))
    name = next((f"“{name}”"[:100] for name in names if name), "A conversation")
    upload.broken += 1
    _add_problem(upload, f"{name} at {document.place}", problem)


def _add_problem(upload: Import, where: str, problem: str) -> None:
    _add_once(upload.problems, f"{where}: {problem.rstrip('.')[:300]}.")


def _add_once(sentences: list[str], new: str) -> None:
    if len(sentences) < MAX_PROBLEMS and exact.clean(new) not in sentences:
        sentences.append(exact.clean(new))


def _save(upload: Import) -> None:
    progress = {name: getattr(upload, name) for name in _PROGRESS}
    if not Import.objects.filter(pk=upload.pk).update(**progress):
        raise LeaseLost  # Its owner has been erased.
