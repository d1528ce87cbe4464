"""An admin's pages for users' feedback, and for the sets of chats that they have handed over."""

from uuid import UUID

from django import forms
from django.db.models import Count, Q
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from agentstate.conversations import feedback
from agentstate.conversations.models import Conversation, Feedback
from agentstate.core import paging
from agentstate.runtime.rehearsal import chats
from agentstate.web.common.forms import Cursor, Filters, Form
from agentstate.web.common.pages import Request, came_from, go_to, page, render

PAGE = 50


class FeedbackFilters(Filters):
    agent = forms.CharField(required=False, max_length=64)
    agent_version = forms.CharField(required=False, max_length=64)
    rating = forms.ChoiceField(required=False, choices=Feedback.Rating)
    after = forms.IntegerField(required=False, max_value=2**62)


class SetName(Form):
    name = forms.CharField(max_length=100)


@page(admins_only=True)
def overview(request: Request) -> HttpResponse:
    admin, chosen = request.user, FeedbackFilters.chosen(request)
    after = chosen.pop("after", None)
    given = feedback.in_organisation(by=admin).filter(**chosen)
    listed, following = paging.page(
        given.select_related("owner", "conversation"), "-given_at", after, PAGE
    )
    return render(
        request,
        "rehearsals/feedback.html",
        versions=feedback.by_version(by=admin),
        chosen=chosen,
        listed=listed,
        following=following,
        sets=chats.sets(admin.organisation_id),
    )


@page(admins_only=True)
def all_sets(request: Request) -> HttpResponse:
    sets = chats.sets(request.user.organisation_id).annotate(size=Count("entries"))
    return _listing(request, "rehearsals/sets.html", Q(handed_over=True), sets=sets)


@page(admins_only=True)
def one_set(request: Request, pk: int) -> HttpResponse:
    chat_set = get_object_or_404(chats.sets(request.user.organisation_id), pk=pk)
    return _listing(
        request, "rehearsals/set.html", chats.in_set(pk), chat_set=chat_set, back="sets"
    )


@page("POST", admins_only=True)
def add_to_set(request: Request, pk: UUID) -> HttpResponse:
    chat, form = get_object_or_404(Conversation, pk=pk), SetName.of(request)
    name = form.cleaned_data["name"] if form.is_valid() else ""
    chat_set = chats.add_to_set(name, chat, by=request.user)
    return go_to(request, came_from(request) or reverse("sets"), f"It is in the set “{chat_set}”.")


@page("POST", admins_only=True)
def remove_from_set(request: Request, pk: int, chat_id: UUID) -> HttpResponse:
    chat_set = get_object_or_404(chats.sets(request.user.organisation_id), pk=pk)
    chats.remove_from_set(chat_set, get_object_or_404(Conversation, pk=chat_id), by=request.user)
    return go_to(request, reverse("set", args=[pk]), "It is out of the set.")


@page("POST", admins_only=True)
def delete_set(request: Request, pk: int) -> HttpResponse:
    chat_set = get_object_or_404(chats.sets(request.user.organisation_id), pk=pk)
    chats.delete_set(chat_set, by=request.user)
    return go_to(request, reverse("sets"), "The set is deleted. Its chats stay handed over.")


def _listing(request: Request, template: str, which: Q, **context: object) -> HttpResponse:
    found = chats.for_admin(request.user).filter(which).select_related("owner")
    found = found.prefetch_related("set_entries__chat_set")
    after = Cursor.chosen(request).get("after")
    listed, following = paging.page(found, "-updated_at", after, PAGE)
    return render(request, template, listed=listed, following=following, **context)
