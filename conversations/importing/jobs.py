"""Importing a file: at once from the command line, or in the background from an upload."""

import logging
from contextlib import closing
from datetime import timedelta
from functools import partial
from typing import IO, Any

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
from agentstate.core import clock, exact
from agentstate.core.refusals import Invalid, Refused

logger = logging.getLogger(__name__)

LEASE = timedelta(seconds=30)
MAX_CLAIMS = 5  # A file that kills its importer must not do so for ever.
MAX_PROBLEMS = 100

_COUNTS = ["added", "updated", "unchanged", "broken", "memories"]
_PROGRESS = ["status", "detail", "progress", "problems", "notes", *_COUNTS]


class _TakenOver(Exception):
    pass


def queue(file: File, *, by: Member) -> Import:
    job = _new(file.name or "", by)
    default_storage.save(job.path, file)
    job.due_at = clock.now()
    job.save(force_insert=True)
    return job


def run_now(file: IO[bytes], name: str, size: int, *, by: Member) -> Import:
    """Import a file at once. If that is interrupted, run it again: nothing is added twice."""
    job = _new(name, by)
    _run(job, file, size)
    return job


def run_due() -> None:
    with scope.everywhere():
        due = Import.objects.filter(due_at__lte=clock.Now()).order_by("due_at")
        unclaimed = due.select_for_update(skip_locked=True, of=["self"])
        if not (job := unclaimed.select_related("owner").first()):
            return
        job.claims, job.status = job.claims + 1, Import.Status.RUNNING
        job.due_at = clock.now() + LEASE
        job.save(update_fields=["claims", "status", "due_at"])
    try:
        if job.claims > MAX_CLAIMS:
            job.status, job.detail = Import.Status.FAILED, "It was interrupted too many times."
        else:
            with default_storage.open(job.path) as file:
                _run(job, file, file.size)
        with scope.of_organisation(job.organisation_id):
            _save(job, due_at=None)
            storage.discard(job.organisation_id, job.path)
    except _TakenOver:
        logger.warning("Import %s was taken over or removed.", job.pk)


def _new(name: str, owner: Member) -> Import:
    return Import(organisation_id=owner.organisation_id, owner=owner, name=exact.clean(name)[-200:])


def _run(job: Import, file: IO[bytes], size: int) -> None:
    done = job.handled
    try:
        found = files.documents(file, size, partial(_add_once, job.notes))
        with closing(formats.recognised(found)) as documents:
            for document in documents:
                is_memory = formats.is_memory(document.value)
                if done and not is_memory:  # Reading a memory again changes nothing.
                    done -= 1
                    continue
                # The count commits with the conversation, so a resume skips exactly what is done.
                with scope.of_organisation(job.organisation_id):
                    job.progress = document.progress
                    (_import_memory if is_memory else _import_conversation)(job, document)
                    _save(job, due_at=clock.after(LEASE))
        job.status, job.progress = Import.Status.COMPLETED, 1
    except Invalid as refusal:
        job.status, job.detail = Import.Status.FAILED, exact.clean(str(refusal))


def _import_memory(job: Import, document: Document) -> None:
    if document.value.get("superseded_at"):
        _add_once(job.notes, "Of a memory that was corrected, only the latest version came in.")
        return
    try:
        with transaction.atomic():
            answers = memory_found.send(Import, record=document.value, owner=job.owner)
        for _, answer in answers:
            if isinstance(answer, str):
                _add_once(job.notes, answer)
            elif answer:
                job.memories += 1
    except (Refused, DataError) as error:
        _add_problem(job, f"A memory at {document.place}", str(error))


def _import_conversation(job: Import, document: Document) -> None:
    try:
        with transaction.atomic():
            outcome = store(tree := formats.read(document), job.owner)
    except (BadConversation, Refused, DataError, ValueError) as error:
        problem = str(error)
    except KeyError as error:
        problem = f"it lacks {error}"
    except (TypeError, AttributeError):  # The readers take each value for the type it should be.
        problem = "a value in it is not of the expected type"
    else:
        setattr(job, outcome, getattr(job, outcome) + 1)
        for note in tree.notes:
            _add_once(job.notes, note)
        return
    value = document.value if isinstance(document.value, dict) else {}
    names = (value.get(key) for key in ("title", "name", "id"))
    name = next((f"“{name}”"[:100] for name in names if name), "A conversation")
    job.broken += 1
    _add_problem(job, f"{name} at {document.place}", problem)


def _add_problem(job: Import, where: str, problem: str) -> None:
    _add_once(job.problems, f"{where}: {problem.rstrip('.')[:300]}.")


def _add_once(sentences: list[str], new: str) -> None:
    if len(sentences) < MAX_PROBLEMS and exact.clean(new) not in sentences:
        sentences.append(exact.clean(new))


def _save(job: Import, **more: Any) -> None:
    fields = {name: getattr(job, name) for name in _PROGRESS} | more
    if job.claims and not Import.objects.filter(pk=job.pk, claims=job.claims).update(**fields):
        raise _TakenOver
