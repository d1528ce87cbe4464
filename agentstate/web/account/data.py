"""A member's imports, and the download of their data."""

from django import forms
from django.core.paginator import Paginator
from django.http import HttpResponse, HttpResponseBase

from agentstate.conversations import readings
from agentstate.conversations.importing.imports import queue as queue_import
from agentstate.conversations.models import Import
from agentstate.core.refusals import Invalid
from agentstate.http import downloads
from agentstate.web.common.forms import Form
from agentstate.web.common.pages import Request, go_to, page, render


class ImportForm(Form):
    file = forms.FileField(help_text="A ZIP, JSON or JSONL file of up to 4 GiB.")


@page("GET", "POST")
def imports(request: Request) -> HttpResponse:
    if request.method == "POST":
        if "file" not in request.FILES:
            raise Invalid("Choose a file first.")
        queue_import(request.FILES.getlist("file")[0], by=request.user)
        return go_to(request, request.path)
    recent = Import.objects.filter(owner=request.user).order_by("-created_at")[:20]
    is_busy = any(upload.job_id for upload in recent)
    read = readings.of_chats_of(request.user).select_related("reader", "conversation")
    context = {"imports": recent, "readings": Paginator(read, 50).get_page(request.GET.get("page"))}
    return render(request, "account/data.html", form=ImportForm(), is_busy=is_busy, **context)


@page()
def download(request: Request) -> HttpResponseBase:
    return downloads.own_data(request.user)
