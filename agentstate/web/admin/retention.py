"""An admin's pages for retention, legal holds and erasure."""

from functools import partial
from uuid import UUID

from django.core.paginator import Paginator
from django.db.models import Count
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from agentstate.accounts.models import Member
from agentstate.conversations.models import Conversation, Retention
from agentstate.core.refusals import Invalid
from agentstate.runtime.privacy import erasure, retention
from agentstate.web.common.forms import ChangeForm, Days, Hours
from agentstate.web.common.pages import Request, go_to, page, render


class RetentionForm(ChangeForm):
    cold_after = Days(label="Move to cold storage after this many idle days", required=False)
    delete_after = Days(label="Delete after this many idle days", required=False)
    ephemeral_for = Hours(label="Delete temporary chats after this many hours")
    quotes_for = Days(
        label="Erase a deleted chat's tool calls from the audit record after this many days"
    )


@page("GET", "POST", admins_only=True)
def policy(request: Request) -> HttpResponse:
    current = Retention.of(request.user.organisation_id)
    form = RetentionForm.of(request, initial=vars(current))
    if "save" not in request.POST:
        form.submit(partial(retention.propose, by=request.user))
    elif form.submit(partial(retention.set_policy, by=request.user)):
        return go_to(request, request.path, "Saved.")
    plan = retention.plan(form.result or current)
    groups = {
        "Would be deleted": plan.to_delete,
        "Would move to cold storage": plan.to_freeze,
        "Due, but kept: in use or on hold": plan.kept,
    }
    listed = [
        (title, found.count(), found.select_related("owner")[:20])
        for title, found in groups.items()
    ]
    context = {"form": form, "groups": listed, "is_trial": bool(form.result)}
    return render(request, "admin/retention.html", **context)


@page(admins_only=True)
def holds(request: Request) -> HttpResponse:
    organisation = request.user.organisation
    members = organisation.members.filter(legal_hold=True).order_by("username")
    chats = Conversation.objects.filter(organisation=organisation, legal_hold=True)
    listed = Paginator(chats.select_related("owner").order_by("-created_at"), 100)
    return render(
        request,
        "admin/holds.html",
        members=members.annotate(chats=Count("conversations")),
        chats=listed.get_page(request.GET.get("page")),
    )


@page("POST", admins_only=True)
def hold_conversation(request: Request, pk: UUID) -> HttpResponse:
    return _hold(request, get_object_or_404(Conversation, pk=pk), reverse("chat", args=[pk]))


@page("POST", admins_only=True)
def hold_member(request: Request, pk: int) -> HttpResponse:
    return _hold(request, get_object_or_404(Member, pk=pk), reverse("change_member", args=[pk]))


@page("POST", admins_only=True)
def erase(request: Request, pk: int) -> HttpResponse:
    member = get_object_or_404(Member, pk=pk)
    if request.POST.get("name") != member.username:
        raise Invalid(f"To erase {member}, type their name exactly.")
    erasure.erase(member, by=request.user)
    return go_to(request, reverse("members"), "Erased.")


def _hold(request: Request, target: Conversation | Member, back: str) -> HttpResponse:
    retention.set_hold(target, held := request.POST.get("held") == "1", by=request.user)
    back = reverse("holds") if "from_list" in request.POST else back
    return go_to(request, back, "It is on legal hold." if held else "The hold is lifted.")
