"""Importing a file: at once from the command line, or in the background from an upload."""

import logging
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from itertools import islice
from typing import IO, Any

from django.core.files import File
from django.core.files.storage import default_storage
from django.db import DataError, transaction

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.conversations import exporting, storage
from agentstate.conversations.importing import chatgpt, claude, files, openai, own
from agentstate.conversations.importing.files import Document
from agentstate.conversations.importing.storing import store
from agentstate.conversations.importing.trees import BadConversation, Tree
from agentstate.conversations.models import Import
from agentstate.core import clock, exact
from agentstate.core.refusals import Invalid, Refused

logger = logging.getLogger(__name__)

LEASE = timedelta(seconds=30)
MAX_CLAIMS = 5  # A file that kills its importer must not do so for ever.
MAX_PROBLEMS = 100
MAX_UNRECOGNISED = 100  # Documents of no known format, with none before them, that end the attempt.

_PROGRESS = ["status", "detail", "progress", "added", "updated", "unchanged", "broken", "problems"]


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
    try:
        with closing(_conversations(file, size)) as documents:
            for document in islice(documents, job.handled, None):
                # The count commits with the conversation, so a resume skips exactly what is done.
                with scope.of_organisation(job.organisation_id):
                    _import_one(job, document)
                    _save(job, due_at=clock.after(LEASE))
        job.status, job.progress = Import.Status.COMPLETED, 1
    except Invalid as refusal:
        job.status, job.detail = Import.Status.FAILED, exact.clean(str(refusal))


def _conversations(file: IO[bytes], size: int) -> Generator[Document, None, None]:
    """Yield a file's conversations. Unknown documents are held until a known one comes."""
    held: list[Document] | None = []
    for found in files.documents(file, size):
        inner = found.value.get("conversations") if isinstance(found.value, dict) else None
        is_wrapper = isinstance(inner, list) and not _reader(found.value)
        unwrapped = [replace(found, value=one) for one in inner or []] if is_wrapper else [found]
        for document in unwrapped:
            if isinstance(document.value, list):
                document = replace(document, value={"messages": document.value})
            if held is not None and not _reader(document.value):
                held.append(replace(document, value=None))
                if len(held) > MAX_UNRECOGNISED:
                    raise _wrong_kind(held)
                continue
            yield from [*(held or []), document]
            held = None
    if held:
        raise _wrong_kind(held)


def _wrong_kind(unrecognised: list[Document]) -> Invalid:
    first = unrecognised[0]
    return Invalid(f"At {first.place}, {first.problem}." if first.problem else files.WRONG_KIND)


def _reader(value: Any) -> Callable[[dict[str, Any]], Tree] | None:
    if not isinstance(value, dict):
        return None
    if value.get("format") == exporting.FORMAT:
        return own.read
    readers = {"mapping": chatgpt.read, "chat_messages": claude.read, "messages": openai.read}
    return next((read for key, read in readers.items() if key in value), None)


def _import_one(job: Import, document: Document) -> None:
    job.progress, value = document.progress, document.value
    try:
        if not (read := _reader(value)):
            raise BadConversation(document.problem or "it is not a conversation")
        exact.check(value)
        with transaction.atomic():
            outcome = store(read(value), job.owner)
    except (BadConversation, Refused, DataError, ValueError) as error:
        problem = str(error)
    except KeyError as error:
        problem = f"it lacks {error}"
    except (TypeError, AttributeError):  # The readers take each value for the type it should be.
        problem = "a value in it is not of the expected type"
    else:
        setattr(job, outcome, getattr(job, outcome) + 1)
        return
    names = (value.get(key) for key in ("title", "name", "id")) if isinstance(value, dict) else ()
    name = next((f"“{name}”"[:100] for name in names if name), "A conversation")
    job.broken += 1
    if len(job.problems) < MAX_PROBLEMS:
        job.problems.append(
            exact.clean(f"{name} at {document.place}: {problem.rstrip('.')[:300]}.")
        )


def _save(job: Import, **more: Any) -> None:
    fields = {name: getattr(job, name) for name in _PROGRESS} | more
    if job.claims and not Import.objects.filter(pk=job.pk, claims=job.claims).update(**fields):
        raise _TakenOver
