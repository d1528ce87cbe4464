"""Which documents were useful. It has counts, and nothing that anyone asked or was told."""

from dataclasses import dataclass
from typing import Any

from django.db.models import Count, IntegerField, OuterRef, Q, QuerySet, Subquery
from django.db.models.expressions import RawSQL
from django.db.models.functions import Coalesce

from agentstate.accounts.models import Member
from agentstate.conversations.models import Feedback
from agentstate.documents.models import Collection, Retrieval

_RATED = """
SELECT count(*) FROM conversations_feedback
WHERE rating = %s AND (conversation_id, checkpoint_id) IN (
    SELECT conversation_id, cited_by FROM documents_retrieval
    JOIN documents_version version ON version.id = version_id
    WHERE version.document_id = documents_document.id
)
"""


@dataclass(frozen=True)
class Usage:
    searches: int
    found_nothing: int
    # Each has `found` (calls), `cited` (replies), and those replies' ratings `up` and `down`.
    documents: QuerySet[Any]


def of(collection: Collection, *, by: Member) -> Usage:
    """Needs the organisation's scope."""
    by.require_admin()
    counts = collection.searches.aggregate(all=Count("pk"), none=Count("pk", filter=Q(found=0)))
    ratings = {name: RawSQL(_RATED, [name], IntegerField()) for name in Feedback.Rating.values}
    documents = collection.documents.exclude(current=None).annotate(
        found=_distinct("call_id"), cited=_distinct("cited_by"), **ratings
    )
    return Usage(counts["all"], counts["none"], documents.order_by("-cited", "-found", "name"))


def _distinct(column: str) -> Coalesce:
    theirs = Retrieval.objects.filter(version__document=OuterRef("pk")).values("version__document")
    return Coalesce(Subquery(theirs.annotate(n=Count(column, distinct=True)).values("n")), 0)
