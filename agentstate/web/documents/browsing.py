"""Collections, their documents, and a search of them."""

from typing import Any
from uuid import UUID

from django import forms
from django.core.paginator import Paginator
from django.db.models import Case, Count, When
from django.http import Http404, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404
from django.urls import reverse

from agentstate.accounts import grants, scope
from agentstate.core.searching import TextQuery
from agentstate.documents import audiences, citations, collections, indexing, reading, search
from agentstate.documents.models import Collection, Document, Version
from agentstate.http import downloads
from agentstate.web.common.forms import Filters
from agentstate.web.common.pages import Request, go_to, number, page, render
from agentstate.web.documents.forms import CollectionForm, UploadForm

DOCUMENTS, PASSAGES, RESULTS = 50, 20, 10  # On a page.


class SearchFilters(Filters):
    q = forms.CharField(required=False)


@page("GET", "POST", admins_see_all=True)
def all_collections(request: Request) -> HttpResponse:
    member, form = request.user, CollectionForm.of(request)

    def add(collection: str) -> Collection:
        return collections.ensure(member.organisation_id, collection, by=member)

    if form.is_bound:
        member.require_admin()
    if form.submit(add):
        return go_to(request, reverse("collection", args=[form.result.name]))
    listed = Collection.objects.all() if member.is_admin else search.filled_collections()
    rows = [
        (collection, member.is_admin and audiences.readers_in(collection.audience))
        for collection in listed.annotate(size=Count("documents")).order_by("name")
    ]
    return render(request, "documents/collections.html", rows=rows, form=form)


@page(admins_see_all=True)
def collection(request: Request, name: str) -> HttpResponse:
    found = get_object_or_404(Collection, name=name)
    is_admin, context = request.user.is_admin, dict[str, Any]()
    documents = found.documents.select_related("latest" if is_admin else "current", "audience")
    failed_first = [Case(When(latest__status=Version.Status.FAILED, then=0))] if is_admin else []
    listed = Paginator(documents.order_by(*failed_first, "name"), DOCUMENTS)
    shown = listed.get_page(request.GET.get("page"))
    rows = [(document, document.latest if is_admin else document.current) for document in shown]
    if is_admin:
        in_use = {found.audience, *(document.audience for document in shown)}
        readers = {audience.pk: audiences.readers_in(audience) for audience in in_use}
        for document in shown:
            vars(document)["readers"] = readers[document.audience_id]
        context = {"readers": readers[found.audience_id], "holders": grants.suggestions()}
        context |= {"progress": indexing.progress_of(found), "form": UploadForm()}
    return render(
        request, "documents/collection.html", collection=found, page=shown, rows=rows, **context
    )


@page(holds_transaction=False)
def results(request: Request, name: str) -> HttpResponseBase:
    if not (query := SearchFilters.chosen(request).get("q")):
        return collection(request, name=name)
    try:
        found = search.find_and_record(request.user, name, query, RESULTS)
    except search.NoSuchCollection:
        if not request.user.is_admin:
            raise Http404 from None
        raise
    hits = [(hit.version.document_id, citations.of_passage(0, hit)) for hit in found.passages]
    context = {"collection": found.collection, "by_meaning": found.by_meaning, "query": query}
    with scope.of_member(request.user):
        return render(
            request, "documents/results.html", hits=hits, searched=TextQuery(query), **context
        )


@page(admins_see_all=True)
def document(request: Request, pk: UUID) -> HttpResponse:
    found = get_object_or_404(Document.objects.select_related("collection", "current"), pk=pk)
    context: dict[str, Any] = {"document": found, "collection": found.collection}
    if version := found.current:
        at = number(request.GET.get("passage"))
        passages = Paginator(version.passages.defer("vectors").order_by("number"), PASSAGES)
        shown = passages.get_page((at - 1) // PASSAGES + 1 if at else request.GET.get("page"))
        reading.note_reading(
            version, request.user, range(shown.start_index(), shown.end_index() + 1)
        )
        context |= {"version": version, "page": shown, "at": at}
    if request.user.is_admin:
        context["versions"] = found.versions.order_by("-number")
        context["readers"] = audiences.readers_in(found.audience)
    return render(request, "documents/document.html", **context)


@page(admins_see_all=True)
def download(request: Request, pk: UUID, count: int) -> HttpResponse:
    version = get_object_or_404(Version.objects.exclude(path=""), document=pk, number=count)
    return downloads.document(version, by=request.user)
