"""An admin's list of undos, and undoing what the audit explorer has found."""

from uuid import UUID

from django import forms
from django.db.models import Count
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from agentstate.accounts.models import Member
from agentstate.core import paging
from agentstate.http.audit_query import QueryForm
from agentstate.runtime.calls import actions
from agentstate.runtime.control import undos
from agentstate.web.common import undo_preview
from agentstate.web.common.forms import Cursor
from agentstate.web.common.pages import Request, go_to, page, render

PAGE = 50
TITLES = {"owed": "Owed", "failed": "Need an admin", "under_way": "Under way", "all": "All"}


class Filters(Cursor):
    tab = forms.ChoiceField(choices=TITLES.items(), required=False)
    batch = forms.UUIDField(required=False)
    member = forms.IntegerField(required=False)
    gone = forms.BooleanField(required=False)


@page(admins_only=True)
def listed(request: Request) -> HttpResponse:
    admin, chosen = request.user, Filters.chosen(request)
    counts = {tab: undos.of(admin, tab).count() for tab in TITLES if tab != "all"}
    tab = chosen.get("tab", "failed" if counts["failed"] else "owed")
    found = undos.lacking_their_tool(admin) if "gone" in chosen else undos.of(admin, tab)
    if member_id := chosen.get("member"):
        found = found.filter(sender=member_id)
    if batch := chosen.get("batch"):
        found = found.filter(batch=batch)
    order = "due_at" if tab == "owed" else "-acted_at"
    # Not `paging.page`: the last row shown may have left this tab, and so have no due time.
    last = found.filter(pk=chosen["after"]).first() if "after" in chosen else None
    rows, following = paging.first(
        paging.following(found.select_related("sender"), order, last), PAGE
    )
    by_status = found.values_list("status").annotate(count=Count("*")).order_by("status")
    return render(
        request,
        "admin/undos.html",
        tabs=[(name, title, counts.get(name)) for name, title in TITLES.items()],
        tab=tab,
        actions=actions.of_undos(rows),
        following=following,
        is_filtered=chosen.keys() & {"batch", "member", "gone"},
        progress=by_status if batch else [],
        batch=batch,
    )


@page(admins_only=True)
def of_audit(request: Request) -> HttpResponse:
    """What would be undone: the ticked calls, or else all that match the explorer's filters."""
    if "call" in request.GET:
        call_ids = undo_preview.ids_in(request.GET.getlist("call"))
    else:
        query = QueryForm(request.GET, request.user.organisation_id).checked()
        call_ids = query.action_ids(undos.MAX_AT_ONCE + 1)
    return undo_preview.show(request, call_ids, back="")


@page("POST", admins_only=True)
def stop_batch(request: Request, pk: UUID) -> HttpResponse:
    if not undos.of(request.user, "all").filter(batch=pk).exists():
        raise Http404
    news = f"{undos.stop_batch(pk, by=request.user):,} had not begun, and will not."
    return go_to(request, reverse("undos", query={"tab": "all", "batch": str(pk)}), news)


@page("POST", admins_only=True)
def run_members_now(request: Request, pk: int) -> HttpResponse:
    count = undos.run_owed_now(get_object_or_404(Member, pk=pk), by=request.user)
    news = undo_preview.news_of(count)
    return go_to(request, reverse("undos", query={"tab": "all", "member": pk}), news)
