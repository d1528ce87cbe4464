"""Collections of documents. A member sees what they may read, and an admin manages them all."""

from typing import Any

from django.http import Http404, HttpResponse
from django.utils.functional import cached_property
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.parsers import MultiPartParser
from rest_framework.permissions import SAFE_METHODS
from rest_framework.request import Request
from rest_framework.response import Response

from agentstate.accounts import grants
from agentstate.accounts.models import KeyScope
from agentstate.api.base import FILE, Resource, Upload
from agentstate.api.rest.shapes import PassageSerializer
from agentstate.api.wire import Text
from agentstate.core.refusals import Invalid
from agentstate.documents import audiences, citations, collections, indexing, search, usage
from agentstate.documents.audiences import Readers
from agentstate.documents.models import Collection, Document, Version
from agentstate.http import downloads


class ReadersSerializer(serializers.Serializer):
    all_members = serializers.BooleanField(default=False)
    all_customers = serializers.BooleanField(default=False)
    holders = serializers.ListField(
        child=serializers.CharField(), default=list, max_length=1000, help_text="Members or groups."
    )

    def to_representation(self, readers: Readers) -> dict[str, Any]:
        return {
            "all_members": readers.all_members,
            "all_customers": readers.all_customers,
            "holders": readers.names,
        }


class DocumentReaders(ReadersSerializer):
    follows_collection = serializers.BooleanField(default=False, help_text="Then give no other.")


class ProgressSerializer(serializers.Serializer):
    documents, queued = serializers.IntegerField(), serializers.IntegerField()
    indexing, failed = serializers.IntegerField(), serializers.IntegerField()
    passages, embedded = serializers.IntegerField(), serializers.IntegerField()


class CollectionSerializer(serializers.Serializer):
    name = serializers.CharField()


class DocumentSerializer(serializers.Serializer):
    """An admin gets its latest version, and a member the one in use."""

    id = serializers.UUIDField(source="document_id")
    collection = serializers.CharField(source="document.collection.name")
    name = Text(source="document.name")
    version = serializers.IntegerField(source="number")
    status = serializers.ChoiceField(Version.Status.choices)
    problem = Text(help_text="Why it failed.")
    not_read = Text()
    size = serializers.IntegerField()
    sha256 = serializers.CharField()
    created_at = serializers.DateTimeField()


class NewDocument(Upload):
    collection = serializers.CharField(help_text="It is made if there is none of this name.")
    name = serializers.CharField(required=False, help_text="By default, the file's.")
    holders = serializers.ListField(
        child=serializers.CharField(), required=False, help_text="Only these may read it."
    )


class DocumentQuery(serializers.Serializer):
    collection = serializers.CharField(required=False)


class SearchQuery(serializers.Serializer):
    collection = serializers.CharField()
    q = serializers.CharField(max_length=search.MAX_QUERY)
    limit = serializers.IntegerField(min_value=1, max_value=100, default=10)


class FoundPassages(serializers.Serializer):
    results = PassageSerializer(many=True)
    by_meaning = serializers.BooleanField(help_text="False if some were searched only by words.")


class DocumentUsage(serializers.Serializer):
    name = Text()
    found = serializers.IntegerField(help_text="How many calls gave a passage of it.")
    cited = serializers.IntegerField(help_text="How many replies cite it.")
    up, down = serializers.IntegerField(), serializers.IntegerField()


class CollectionUsage(serializers.Serializer):
    searches, found_nothing = serializers.IntegerField(), serializers.IntegerField()
    documents = DocumentUsage(many=True)


def _readers(wanted: dict[str, Any]) -> Readers:
    holders = frozenset(map(grants.named, wanted["holders"]))
    return Readers(holders, wanted.get("all_members", False), wanted.get("all_customers", False))


class _Managed(Resource):
    """An admin's key sees every document only if it has the scope `admin`."""

    filter_backends = []
    admin_actions = {"readers", "progress", "usage"}

    @cached_property
    def admins_see_all(self) -> bool:  # type: ignore[override]
        return KeyScope.ADMIN in self.access.scopes

    @property
    def is_managing(self) -> bool:
        return self.admins_see_all and self.member.is_admin

    def check_key(self) -> None:
        if self.request.method in SAFE_METHODS and self.action not in self.admin_actions:
            self.access.require(KeyScope.ADMIN if self.is_managing else KeyScope.CONVERSATIONS)
        else:
            self.member.require_admin()
            self.access.require(KeyScope.ADMIN)


class Collections(mixins.ListModelMixin, _Managed):
    queryset = Collection.objects.all()
    serializer_class = CollectionSerializer
    lookup_field, lookup_value_converter = "name", "slug"
    ordering = ("name",)

    def get_queryset(self) -> Any:
        return super().get_queryset() if self.is_managing else search.filled_collections()

    def create(self, request: Request) -> Response:
        """Make an empty one, if there is none of this name, to limit it before it is filled."""
        name = self.body(CollectionSerializer)["name"]
        collections.ensure(self.member.organisation_id, name, by=self.member)
        return Response({"name": name}, status=201)

    def destroy(self, request: Request, name: str) -> Response:
        collections.remove_collection(self.get_object(), by=self.member)
        return Response(status=204)

    @extend_schema(responses=ReadersSerializer)
    @action(detail=True)
    def readers(self, request: Request, name: str) -> Response:
        return Response(ReadersSerializer(audiences.readers_in(self.get_object().audience)).data)

    @extend_schema(request=ReadersSerializer, responses=ReadersSerializer)
    @readers.mapping.put
    def set_readers(self, request: Request, name: str) -> Response:
        collection, readers = self.get_object(), _readers(self.body(ReadersSerializer))
        collections.open_collection(collection, readers, by=self.member)
        return self.readers(request, name)

    @extend_schema(responses=ProgressSerializer)
    @action(detail=True)
    def progress(self, request: Request, name: str) -> Response:
        return Response(ProgressSerializer(indexing.progress_of(self.get_object())).data)

    @extend_schema(responses=CollectionUsage)
    @action(detail=True)
    def usage(self, request: Request, name: str) -> Response:
        return Response(CollectionUsage(usage.of(self.get_object(), by=self.member)).data)


class Documents(_Managed):
    queryset = Document.objects.select_related("collection")
    serializer_class = DocumentSerializer
    for_customers = ["search"]
    ordering = ("name", "id")

    @extend_schema(parameters=[DocumentQuery], responses=DocumentSerializer(many=True))
    def list(self, request: Request) -> Response:
        documents = self.get_queryset().select_related(self._shown)
        if name := self.query(DocumentQuery).get("collection"):
            documents = documents.filter(collection=search.collection_named(name))
        versions = [*map(self._version_of, self.paginate_queryset(documents) or [])]
        return self.get_paginated_response(DocumentSerializer(versions, many=True).data)

    def retrieve(self, request: Request, pk: str) -> Response:
        return Response(DocumentSerializer(self._version_of(self.get_object())).data)

    def get_parsers(self) -> Any:
        is_upload = self.request is None or self.request.method == "POST"
        return [MultiPartParser()] if is_upload else super().get_parsers()

    @extend_schema(request=NewDocument, responses=dict.fromkeys([200, 202], DocumentSerializer))
    def create(self, request: Request) -> Response:
        """Add a file, or a new version of the document of its name. 200: it has not changed."""
        wanted = self.body(NewDocument)
        readers = _readers(wanted) if wanted.get("holders") else None
        upload = collections.Upload(
            wanted.get("name") or wanted["file"].name, wanted["file"], "", readers
        )
        collection = collections.ensure(
            self.member.organisation_id, wanted["collection"], by=self.member
        )
        document, change = collections.add(collection, upload, by=self.member)
        status = 200 if change == collections.Change.UNCHANGED else 202
        return Response(DocumentSerializer(self._version_of(document)).data, status=status)

    def destroy(self, request: Request, pk: str) -> Response:
        collections.remove_document(self.get_object(), by=self.member)
        return Response(status=204)

    @extend_schema(parameters=[SearchQuery], responses=FoundPassages)
    @action(detail=False, holds_transaction=False)
    def search(self, request: Request) -> Response:
        """It finds only what you may read, even for an admin."""
        wanted = self.query(SearchQuery)
        found = search.find_and_record(
            self.member, wanted["collection"], wanted["q"], wanted["limit"]
        )
        results = [citations.of_passage(0, passage) for passage in found.passages]
        return Response(FoundPassages({"results": results, "by_meaning": found.by_meaning}).data)

    @extend_schema(responses=FILE)
    @action(detail=True)
    def file(self, request: Request, pk: str) -> HttpResponse:
        if not (version := self._version_of(self.get_object())).path:
            raise Http404("Its file was refused.")
        return downloads.document(version, by=self.member)

    @extend_schema(responses=DocumentReaders)
    @action(detail=True)
    def readers(self, request: Request, pk: str) -> Response:
        document = self.get_object()
        shown = ReadersSerializer(audiences.readers_in(document.audience)).data
        return Response(shown | {"follows_collection": document.follows_collection})

    @extend_schema(request=DocumentReaders, responses=DocumentReaders)
    @readers.mapping.put
    def set_readers(self, request: Request, pk: str) -> Response:
        readers = _readers(wanted := self.body(DocumentReaders))
        if wanted["follows_collection"] and readers != Readers():
            raise Invalid("Give either readers or follows_collection.", field="follows_collection")
        own = None if wanted["follows_collection"] else readers
        collections.open_document(self.get_object(), own, by=self.member)
        return self.readers(request, pk)

    @property
    def _shown(self) -> str:
        return "latest" if self.is_managing else "current"

    def _version_of(self, document: Document) -> Version:
        version: Version = getattr(document, self._shown)
        version.document = document
        return version
