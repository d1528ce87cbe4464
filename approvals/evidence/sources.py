"""Traces each value of a request to a text that has it, and keeps the result with the request."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from django.db.models import TextField
from django.db.models.functions import Cast
from jsonpointer import escape, resolve_pointer

from agentstate.accounts import scope
from agentstate.approvals import lifecycle
from agentstate.approvals.actions import as_number
from agentstate.approvals.evidence import spellings
from agentstate.approvals.evidence.spellings import Finder, Value
from agentstate.approvals.evidence.texts import Origin, Record, Text, readable, record_of
from agentstate.approvals.models import ApprovalRequest, SpotCheck
from agentstate.conversations.masks import unmask
from agentstate.core import exact
from agentstate.jobs import queue
from agentstate.jobs.models import Job
from agentstate.jobs.running import JobLease

MAX_VALUES = 200
PROSE_FROM = 5  # Words. An agent is expected to write such a text itself.
_ORDER = [*Origin]


@dataclass(frozen=True)
class Source:
    argument: str  # A JSON Pointer.
    origin: str
    checkpoint: int | None = None
    file: str = ""  # Its id, or a document's name.
    stands_out: bool = False


@dataclass(frozen=True)
class Evidence:
    sources: list[Source]
    is_searched: bool = False  # False if there was no conversation to search.
    # What was left out of the search.
    unread_files: int = 0
    is_cut_short: bool = False
    further_values: int = 0

    @property
    def warnings(self) -> dict[str, list[str]]:
        """The arguments that stand out, by their origin."""
        found: dict[str, list[str]] = {}
        for source in self.sources:
            if source.stands_out:
                found.setdefault(source.origin, []).append(source.argument.removeprefix("/"))
        return found


def trace_soon(request: ApprovalRequest) -> None:
    """Files are slow to read and a chat may be long, so no run waits for this."""
    is_for_a_reviewer = request.is_pending and not request.is_confirmation
    if request.checkpoint_id and (is_for_a_reviewer or request.spot_check == SpotCheck.DUE):
        queue.add(Job.Kind.EVIDENCE, request.organisation_id, subject=str(request.pk))


def run_job(lease: JobLease) -> None:
    with scope.of_organisation(lease.job.organisation_id):
        request = ApprovalRequest.objects.filter(pk=lease.job.subject).first()
    if request:
        of(request)


def stored(request: ApprovalRequest) -> Evidence | None:
    if (kept := request.evidence) is None:
        return None
    return Evidence(**kept | {"sources": [Source(**source) for source in kept["sources"]]})


def of(request: ApprovalRequest) -> Evidence:
    """The request's evidence. It is traced now if its job has not run yet."""
    if kept := stored(request):
        return kept
    evidence = trace(request)
    if evidence.is_searched or request.is_pending:  # Or its chat may only be in cold storage.
        with scope.of_organisation(request.organisation_id):
            # Unless it was edited, masked or erased meanwhile.
            unchanged = ApprovalRequest.objects.alias(text=Cast("arguments", TextField())).filter(
                pk=request.pk, text=exact.dumps(request.arguments)
            )
            unchanged.update(evidence=asdict(evidence), stands_out=bool(evidence.warnings))
    return evidence


def trace(request: ApprovalRequest) -> Evidence:
    with scope.of_organisation(request.organisation_id):
        record = record_of(request)
        filed = dict(values_in(lifecycle.filed_arguments(request)))
        stored_values = [*values_in(request.arguments)]
        values = {pointer: unmask(value, request) for pointer, value in stored_values[:MAX_VALUES]}
        edited = {
            pointer for pointer in values if unmask(filed.get(pointer), request) != values[pointer]
        }
    if not (record and record.texts):
        return Evidence(
            [Source(pointer, Origin.REVIEWER) for pointer in values if pointer in edited]
        )
    search, sources = _Search(record), []
    for pointer, value in values.items():
        if pointer in edited:
            sources.append(Source(pointer, Origin.REVIEWER))
            continue
        text = search.first_with(value)
        origin = text.origin if text else Origin.NOWHERE
        is_doubtful = origin not in {Origin.USER, Origin.TOOL}
        stands_out = (
            is_doubtful
            and _is_specific(value)
            and not _is_the_tools_own(request.schema or {}, pointer, value)
        )
        file_id = text.holder if text else ""
        checkpoint_id = text.checkpoint_id if text else None
        sources.append(Source(pointer, origin, checkpoint_id, file_id, stands_out))
    further = len(stored_values) - len(values)
    return Evidence(sources, True, record.unread_files, record.is_cut_short, further)


def values_in(value: Any, pointer: str = "") -> Iterator[tuple[str, Value]]:
    """Each text and number, with its JSON Pointer. A yes, a no or a blank cannot be looked for."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from values_in(item, f"{pointer}/{escape(str(key))}")
    elif type(value) in {int, float} or (
        isinstance(value, str) and spellings.squeezed(value).strip()
    ):
        yield pointer, value


class _Search:
    def __init__(self, record: Record) -> None:
        self._record, self._found = record, dict[str, Text | None]()
        self._texts = sorted(
            record.texts, key=lambda text: (text.may_quote_a_file, _ORDER.index(text.origin))
        )

    def first_with(self, value: Value) -> Text | None:
        if (key := repr(value)) not in self._found:
            self._found[key] = self._find(value)
        return self._found[key]

    def _find(self, value: Value) -> Text | None:
        """A tool that repeats what the model gave it is not where that came from.

        The exception is a single word that is nowhere else: the airport of flights that were found.
        """
        finder, repeated = Finder(value), None
        for text in self._with_a_needle(finder):
            if not finder.search(text.readable):
                continue
            if not finder.search(readable(self._record.masks.unmask_text(text.call))):
                return text
            if str(value).isalpha() and text.message.outcome != "failed":
                repeated = repeated or text
        return repeated

    def _with_a_needle(self, finder: Finder) -> Iterator[Text]:
        """Lazy, so that a file is read only if no text before it has the value."""
        for text in self._texts:
            for needle in finder.needles:
                if needle in text.squeezed:
                    yield text
                    break


def _is_specific(value: Value) -> bool:
    """False for prose and small counts, whose absence from a chat says nothing."""
    if (number := as_number(value)) is not None:
        return number not in range(10)
    return sum(word.isalpha() for word in str(value).split()) < PROSE_FROM


def _is_the_tools_own(schema: Any, pointer: str, value: Value) -> bool:
    """Whether the tool's schema has the value, as its argument's default or among any choices."""
    default = resolve_pointer(schema, f"/properties{pointer}/default", None)
    return value == default or any(
        value == choice for path, choice in values_in(schema) if "/enum/" in path
    )
