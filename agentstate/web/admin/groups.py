"""An admin's pages for groups."""

from functools import partial

from django import forms
from django.db.models import Count
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from agentstate.accounts import groups
from agentstate.accounts.models import MAX_GROUP_TITLE, Group
from agentstate.conversations import access
from agentstate.documents.models import Document
from agentstate.runtime.control import agent_access
from agentstate.web.common import consequences
from agentstate.web.common.forms import Form
from agentstate.web.common.pages import Request, go_to, page, render

LISTED_MEMBERS = 200


class GroupForm(Form):
    title = forms.CharField(label="Name", max_length=MAX_GROUP_TITLE)


@page("GET", "POST", admins_only=True)
def all_groups(request: Request) -> HttpResponse:
    form = GroupForm.of(request)
    if form.submit(partial(groups.add, by=request.user)):
        return go_to(request, request.path, "Group added. Put people in it from their pages.")
    listed = request.user.organisation.groups.annotate(size=Count("user"))
    return render(
        request, "admin/groups.html", form=form, groups=listed.order_by("-follows_role", "title")
    )


@page("GET", "POST", admins_only=True)
def change(request: Request, pk: int) -> HttpResponse:
    group = get_object_or_404(Group, pk=pk)
    form, title = GroupForm.of(request, initial={"title": group.title}), group.title
    if form.submit(partial(groups.rename, group, by=request.user)):
        return go_to(request, reverse("groups"), "Saved.")
    return render(
        request,
        "admin/group.html",
        form=form,
        title=title,
        back="groups",
        group=group,
        people=group.user_set.order_by("username")[:LISTED_MEMBERS],
        queues=request.user.organisation.queues.filter(group_grants__group=pk),
        agents=agent_access.granted_to(group),
        documents=Document.objects.filter(audience__group_grants__group=pk).count(),
        chats=access.shared_with(group).count(),
    )


@page("POST", admins_only=True)
def delete(request: Request, pk: int) -> HttpResponse:
    with consequences.confirmed(request, "Deleting the group"):
        groups.delete(get_object_or_404(Group, pk=pk), by=request.user)
    return go_to(request, reverse("groups"), "Group deleted.")
