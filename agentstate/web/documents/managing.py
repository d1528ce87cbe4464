"""An admin's pages for adding, opening and deleting documents, and for what was useful."""

from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import UUID

from django.core.paginator import Paginator
from django.http import HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from agentstate.core.refusals import Invalid
from agentstate.documents import audiences, collections, usage
from agentstate.documents.audiences import Readers
from agentstate.documents.collections import Upload
from agentstate.documents.models import Collection, Document
from agentstate.web.common.pages import Request, go_to, page, render
from agentstate.web.documents.browsing import DOCUMENTS
from agentstate.web.documents.forms import ReadersForm, UploadForm


@page("POST", admins_only=True)
def upload(request: Request, name: str) -> HttpResponse:
    """Takes one file. The page sends them in turn, so that no file stops another."""
    collection, form = get_object_or_404(Collection, name=name), UploadForm.of(request)
    if not form.is_valid():
        return JsonResponse({"detail": form.errors["holders"][0], "field": "holders"}, status=400)
    if not (files := request.FILES.getlist("file")):
        raise Invalid("Choose a file first.")
    # A browser gives the path of a folder's file, from that folder on.
    folder, _, inside = request.POST.get("path", "").partition("/")
    given = Upload(
        inside or files[0].name or "", files[0], folder if inside else "", form.readers()
    )
    return JsonResponse({"change": collections.add(collection, given, by=request.user)[1]})


@page("POST", admins_only=True)
def missing_files(request: Request, name: str) -> HttpResponse:
    """Given all the paths in a folder, one to a line, lists the documents that have left it."""
    collection = get_object_or_404(Collection, name=name)
    paths = [path.partition("/") for path in request.POST.get("paths", "").split("\n")]
    missing = collections.missing_from(collection, paths[0][0], [path[2] for path in paths])
    listed = [{"name": item.name, "url": reverse("document", args=[item.pk])} for item in missing]
    return JsonResponse({"missing": listed})


@page("GET", "POST", admins_only=True)
def collection_readers(request: Request, name: str) -> HttpResponse:
    collection = get_object_or_404(Collection, name=name)
    save = partial(collections.open_collection, collection, by=request.user)
    exceptions = collection.documents.filter(follows_collection=False).count()
    back = reverse("collection", args=[name])
    return _set_readers(request, collection, save, back, exceptions=exceptions)


@page("GET", "POST", admins_only=True)
def document_readers(request: Request, pk: UUID) -> HttpResponse:
    document, back = get_object_or_404(Document, pk=pk), reverse("document", args=[pk])
    save = partial(collections.open_document, document, by=request.user)
    if "follow" in request.POST:
        save(None)
        return go_to(request, back, "It has its collection\u2019s readers.")
    theirs = audiences.readers_in(document.collection.audience)
    return _set_readers(request, document, save, back, document=document, collection_readers=theirs)


@page("POST", admins_only=True)
def delete_document(request: Request, pk: UUID) -> HttpResponse:
    document = get_object_or_404(Document, pk=pk)
    collections.remove_document(document, by=request.user)
    back = reverse("collection", args=[document.collection.name])
    return go_to(request, back, f"{document} is deleted.")


@page("POST", admins_only=True)
def delete_collection(request: Request, name: str) -> HttpResponse:
    collections.remove_collection(get_object_or_404(Collection, name=name), by=request.user)
    return go_to(request, reverse("collections"), f"{name} is deleted.")


@page(admins_only=True)
def usefulness(request: Request, name: str) -> HttpResponse:
    used = usage.of(collection := get_object_or_404(Collection, name=name), by=request.user)
    unused, only_unused = used.documents.filter(cited=0), "unused" in request.GET
    listed = Paginator(unused if only_unused else used.documents, DOCUMENTS)
    context = {"collection": collection, "usage": used, "unused": unused.count()}
    shown = listed.get_page(request.GET.get("page"))
    return render(request, "documents/usage.html", page=shown, only_unused=only_unused, **context)


def _set_readers(
    request: Request,
    target: Collection | Document,
    save: Callable[[Readers], None],
    back: str,
    **context: Any,
) -> HttpResponse:
    initial = ReadersForm.initial_for(audiences.readers_in(target.audience))
    form = ReadersForm.of(request, initial=initial)
    if form.submit(lambda **chosen: save(Readers(**chosen))):
        return go_to(request, back, "Saved.")
    return render(request, "documents/readers.html", form=form, target=target, back=back, **context)
