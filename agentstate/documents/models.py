import uuid

from django.contrib.postgres.indexes import GinIndex
from django.contrib.postgres.search import SearchVectorField
from django.db import models
from django.db.models import Q
from guardian.models import GroupObjectPermissionBase, UserObjectPermissionBase

from agentstate.accounts.models import Organisation, unindexed_key
from agentstate.conversations.models import Conversation
from agentstate.core import terms
from agentstate.core.clock import Now
from agentstate.core.policies import NOT_FOR_MEMBERS, Policy, follows, in_organisation

MAX_NAME = 400

# The function is in audiences.sql.
_MAY_READ = "audience_id = ANY ((SELECT audiences_of(scope_member()))::bigint[])"
_MAY_READ_INDEX = f"""CASE WHEN audience_id IS NULL THEN collection_id = ANY (ARRAY(
    SELECT id FROM documents_collection WHERE {_MAY_READ}
)) ELSE {_MAY_READ} END"""


def _readable(condition: str) -> str:
    return f"{in_organisation()} AND ((SELECT scope_member()) IS NULL OR {condition})"


def _read_only_for_members(table: str, condition: str) -> list[models.BaseConstraint]:
    return [
        Policy(_readable(condition), name=f"{table}_read", command="SELECT"),
        *(
            Policy(NOT_FOR_MEMBERS, name=f"{table}_{command.lower()}", command=command)
            for command in ("INSERT", "UPDATE", "DELETE")
        ),
    ]


class Audience(models.Model):
    """A set of readers. It never changes, and all that is open to the same readers shares one."""

    organisation = unindexed_key(Organisation)
    all_members = models.BooleanField()
    all_customers = models.BooleanField()
    digest = models.CharField(max_length=64)  # Of these and its grants.

    class Meta:
        default_permissions = ()
        permissions = [("read_documents", "Can read")]
        constraints = [
            *_read_only_for_members("audience", "true"),
            models.UniqueConstraint(fields=["organisation", "digest"], name="audience_digest"),
        ]


class MemberDocumentGrant(UserObjectPermissionBase):
    content_object = models.ForeignKey(Audience, models.CASCADE, related_name="member_grants")

    class Meta(UserObjectPermissionBase.Meta):
        abstract = False
        constraints = [
            Policy(
                follows("documents_audience", "content_object_id"), name="memberdocumentgrant_scope"
            )
        ]


class GroupDocumentGrant(GroupObjectPermissionBase):
    content_object = models.ForeignKey(Audience, models.CASCADE, related_name="group_grants")

    class Meta(GroupObjectPermissionBase.Meta):
        abstract = False
        constraints = [
            Policy(
                follows("documents_audience", "content_object_id"), name="groupdocumentgrant_scope"
            )
        ]


class Collection(models.Model):
    organisation = unindexed_key(Organisation)
    name = models.CharField(max_length=50)
    audience = unindexed_key(Audience)

    class Meta:
        ordering = ["name"]
        constraints = [
            *_read_only_for_members(
                "collection",
                f"{_MAY_READ} OR (SELECT true FROM documents_document "
                "WHERE collection_id = documents_collection.id LIMIT 1)",
            ),
            models.UniqueConstraint(fields=["organisation", "name"], name="collection_name"),
        ]

    def __str__(self) -> str:
        return self.name


class Document(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    organisation = unindexed_key(Organisation)
    collection = unindexed_key(Collection, related_name="documents")
    name = models.CharField(max_length=MAX_NAME)  # Its file's, with its path inside its folder.
    folder = models.CharField(max_length=255, blank=True)  # The name of the folder it came in.
    audience = unindexed_key(Audience)
    follows_collection = models.BooleanField()  # Its audience is its collection's.
    current = models.ForeignKey("Version", models.DO_NOTHING, null=True, related_name="+")
    latest = models.ForeignKey("Version", models.DO_NOTHING, null=True, related_name="+")

    class Meta:
        constraints = [
            *_read_only_for_members("document", f"{_MAY_READ} AND current_id IS NOT NULL"),
            models.UniqueConstraint(fields=["collection", "name"], name="document_name"),
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def latest_version(self) -> "Version":
        assert self.latest, "A document gets its first version as it is created."
        return self.latest

    @property
    def own_audience_id(self) -> int | None:
        return None if self.follows_collection else self.audience_id


class Version(models.Model):
    """One upload of a document. Members see only the current one."""

    class Status(models.TextChoices):
        QUEUED = "queued"  # Its file is stored.
        INDEXING = "indexing"  # It has its passages, and they are getting their vectors.
        READY = "ready"
        FAILED = "failed"
        REPLACED = "replaced"

    organisation = unindexed_key(Organisation)
    document = unindexed_key(Document, related_name="versions")
    number = models.PositiveIntegerField()
    status = models.CharField(max_length=8, choices=Status, default=Status.QUEUED)
    path = models.TextField(blank=True)  # In storage. Blank if the file was refused.
    size = models.BigIntegerField()
    sha256 = models.CharField(max_length=64)
    problem = models.TextField(blank=True)  # Why it failed.
    not_read = models.TextField(blank=True)  # Sentences on what of the file is in no passage.
    # Readers who come with it. Those who are new must not see the version that it replaces.
    next_audience = unindexed_key(Audience, null=True)
    passage_count = models.PositiveIntegerField(default=0)
    model = models.TextField(blank=True)  # Which embeds its passages.
    embedded = models.PositiveIntegerField(default=0)  # How many of them it has.
    created_at = models.DateTimeField(db_default=Now())

    class Meta:
        indexes = [
            models.Index(
                fields=["organisation", "-status", "id"],
                condition=Q(status__in=["queued", "indexing"]),
                name="version_unfinished",
            )
        ]
        constraints = [
            *_read_only_for_members(
                "version",
                "id = (SELECT current_id FROM documents_document parent "
                "WHERE parent.id = document_id)",
            ),
            models.UniqueConstraint(fields=["document", "number"], name="version_number"),
        ]

    @property
    def is_unfinished(self) -> bool:
        return self.status in UNFINISHED


UNFINISHED = [Version.Status.QUEUED, Version.Status.INDEXING]


class Passage(models.Model):
    organisation = unindexed_key(Organisation)
    version = unindexed_key(Version, related_name="passages")
    number = models.PositiveIntegerField()  # From 1.
    heading = models.TextField(blank=True)
    page = models.PositiveIntegerField(null=True)
    text = models.TextField()
    # See `vectors`.
    vectors = models.BinaryField(null=True)
    signs = models.BinaryField(null=True)

    class Meta:
        constraints = [
            *_read_only_for_members("documentpassage", follows("documents_version", "version_id")),
            models.UniqueConstraint(fields=["version", "number"], name="passage_number"),
        ]


class _IndexEntry(models.Model):
    """Only a current version has these. They repeat who may read, to need no join."""

    organisation = unindexed_key(Organisation)
    collection = models.ForeignKey(Collection, models.DO_NOTHING, related_name="+")
    document = models.ForeignKey(Document, models.DO_NOTHING, related_name="+")
    audience = unindexed_key(Audience, null=True)  # None: the collection's.

    class Meta:
        abstract = True


class SignsEntry(_IndexEntry):
    """Some passages' ids and signs, end to end. A search reads all, and each row has a cost."""

    first_number = models.PositiveIntegerField()
    passage_ids = models.BinaryField()  # Eight bytes each.
    model = models.TextField(blank=True)  # Blank until they have signs.
    signs = models.BinaryField()

    class Meta:
        constraints = _read_only_for_members("signsentry", _MAY_READ_INDEX)


class KeywordsEntry(_IndexEntry):
    passage = models.OneToOneField(Passage, models.DO_NOTHING, primary_key=True, related_name="+")
    terms = SearchVectorField()

    class Meta:
        indexes = [
            GinIndex(fields=["terms"], name="keywordsentry_terms", gin_pending_list_limit=512)
        ]
        constraints = terms.policies("keywordsentry", _readable(_MAY_READ_INDEX))


class Search(models.Model):
    """A count. It says neither who searched nor for what: the ledger and the audit record do."""

    organisation = unindexed_key(Organisation)
    collection = models.ForeignKey(Collection, models.DO_NOTHING, related_name="searches")
    call_id = models.UUIDField(null=True, unique=True)  # So that a second attempt counts once.
    found = models.PositiveIntegerField()

    class Meta:
        constraints = [Policy(NOT_FOR_MEMBERS, name="search_scope")]


class Retrieval(models.Model):
    """A passage that a chat was given. Once the chat is deleted, it only counts as a use."""

    organisation = unindexed_key(Organisation)
    conversation = models.ForeignKey(
        Conversation, models.SET_NULL, null=True, related_name="retrievals"
    )
    run_id = models.UUIDField(null=True)  # That the user's message began. None if it was copied.
    call_id = models.UUIDField(null=True)
    number = models.PositiveIntegerField()  # By which replies cite it.
    at = models.DateTimeField(db_default=Now())

    version = models.ForeignKey(Version, models.SET_NULL, null=True, related_name="retrievals")
    passage_number = models.PositiveIntegerField()
    # These two outlast the document.
    name = models.CharField(max_length=MAX_NAME)
    audience = unindexed_key(Audience)  # Who could read it then.

    cited_by = models.BigIntegerField(null=True)  # The id of a reply's checkpoint.

    class Meta:
        indexes = [
            models.Index(fields=["cited_by"], condition=~Q(cited_by=None), name="retrieval_cited")
        ]
        constraints = [Policy(NOT_FOR_MEMBERS, name="retrieval_scope")]
