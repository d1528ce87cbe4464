"""A member's memory page."""

from typing import Any
from uuid import UUID

from django import forms
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404
from django.urls import reverse

from agentstate.accounts.models import Member, validate_name
from agentstate.conversations.models import Checkpoint
from agentstate.core import clock, paging
from agentstate.http import downloads
from agentstate.memory import distillation, forgetting, memories, preferences, recall, vectors
from agentstate.memory.models import CURRENT, UNEXPIRED, Kind, Memory
from agentstate.memory.subjects import Subject
from agentstate.runtime.definitions import access
from agentstate.web.account import forgotten
from agentstate.web.common.forms import Filters, Form, TypedText
from agentstate.web.common.pages import Request, go_to, page, render

PAGE = 50
TABS = {
    "": "About you",
    "preferences": "Preferences",
    "session": "For now",
    "common": "Organisation and agents",
    "items": "Stored by programs",
    "withdrawn": "Taken out of recall",
}
KINDS = {
    "": [Kind.FACT, Kind.DECISION],
    "preferences": [Kind.PREFERENCE],
    "session": [Kind.SESSION],
}


class MemoryFilters(Filters):
    q = TypedText(required=False, max_length=recall.MAX_QUERY)
    tab = forms.ChoiceField(choices=list(TABS.items()), required=False)
    after = forms.UUIDField(required=False)


class TextForm(Form):
    text = TypedText(label="What to remember", max_length=memories.MAX_TEXT)


class FactForm(TextForm):
    text = TypedText(label="What to remember", max_length=memories.MAX_TEXT, widget=forms.TextInput)
    key = forms.CharField(label="Topic (optional)", required=False, max_length=memories.MAX_KEY)


class CommonForm(FactForm):
    agent = forms.CharField(label="For", required=False, validators=[validate_name])


def _type_field() -> forms.Field:
    names = dict.fromkeys(["text", *preferences.TYPES.values()])
    return forms.ChoiceField(choices=[(name, name.title()) for name in names], required=False)


class PreferenceForm(Form):
    key = forms.CharField(label="Preference", max_length=memories.MAX_KEY)
    value = TypedText(widget=forms.TextInput)
    type = _type_field()


class ValueForm(Form):
    text = TypedText(label="Value", max_length=memories.MAX_TEXT)
    type = _type_field()


@page("GET", "POST")
def overview(request: Request) -> HttpResponse:
    member, chosen = request.user, MemoryFilters.chosen(request)
    tab, query = chosen.get("tab", ""), chosen.get("q", "").strip()
    form, began = _form_for(request, tab), clock.now()
    if form and form.submit(lambda **given: _add(member, tab, **given)):
        return forgotten.show_outcome(request, began, request.get_full_path(), "Remembered.")

    hidden = access.hidden_memories(member)
    known = Memory.objects.filter(CURRENT, organisation=member.organisation_id).exclude(hidden)
    mine = known.filter(owner=member, kind__in=KINDS.get(tab, [Kind.ITEM]))
    listed = known.none() if query else known.filter(owner=None) if tab == "common" else mine
    rows, following = paging.page(listed, "-created_at", chosen.get("after"), PAGE)
    searched = query and recall.search(member, query, limit=20, hidden=hidden, rerank=False)
    return render(
        request,
        "memory/overview.html",
        form=form,
        tabs=TABS.items(),
        tab=tab,
        query=query,
        hits=searched.found if searched else [],
        rows=rows,
        following=following,
        embedding_problem=vectors.problem(),
        distils=distillation.is_on(member.organisation_id),
        **(forgotten.listed(request) if tab == "withdrawn" else {}),
    )


@page("GET", "POST")
def detail(request: Request, pk: UUID) -> HttpResponse:
    shown = Memory.objects.filter(UNEXPIRED).exclude(access.hidden_memories(request.user))
    asked_for = get_object_or_404(shown, pk=pk)
    versions = list(memories.history(asked_for).select_related("author")[:100])
    memory = next((version for version in versions if not version.superseded_at), asked_for)
    is_preference = memory.kind == Kind.PREFERENCE
    typed = preferences.shown(memory.value) if is_preference else memory.text

    kind = preferences.type_of(memory.value) if is_preference else "text"

    def correct(text: str, type: str = "") -> None:
        if is_preference:  # `asked_for` is the version that the page showed.
            preferences.correct(
                asked_for, preferences.from_form(text, type or kind), by=request.user
            )
        else:
            memories.correct(asked_for, text, by=request.user)

    form = (ValueForm if is_preference else TextForm).of(
        request, initial={"text": typed, "type": kind}
    )
    form.fields["text"].label = "Value" if is_preference else "Text"
    began = clock.now()
    if form.submit(correct):
        return forgotten.show_outcome(request, began, _list_of(memory), "Saved.")
    if form.errors and memory != asked_for:
        form.add_error(None, f"It now says “{typed}”. Save again to replace that with yours.")
    said = Checkpoint.objects.filter(pk=memory.checkpoint_id or 0).select_related("branch").first()
    context = {"form": form, "memory": memory, "versions": versions, "said": said}
    context["can_change"] = Subject.of(memory).is_changeable_by(request.user)
    return render(request, "memory/detail.html", back=_list_of(memory), **context)


@page("POST")
def forget(request: Request, pk: UUID) -> HttpResponse:
    began = clock.now()
    forgetting.forget(memory := get_object_or_404(Memory, pk=pk), by=request.user)
    return forgotten.show_outcome(request, began, _list_of(memory), "Forgotten.")


@page("POST")
def pause(request: Request) -> HttpResponse:
    memories.set_paused(request.user, request.POST.get("paused") == "1")
    return go_to(request, reverse("memory"))


@page()
def export(request: Request) -> HttpResponseBase:
    return downloads.own_memories(request.user)


def _form_for(request: Request, tab: str) -> Any:
    if tab in KINDS:
        return (PreferenceForm if tab == "preferences" else FactForm).of(request)
    if tab != "common" or not request.user.is_admin:
        return None
    form = CommonForm.of(request)
    choices = [
        ("", "Every agent"),
        *((name, name) for name in access.in_organisation(request.user)),
    ]
    form.fields["agent"].widget = forms.Select(choices=choices)
    return form


def _add(
    member: Member,
    tab: str,
    key: str,
    text: str = "",
    value: str = "",
    type: str = "",
    agent: str = "",
) -> None:
    if tab == "preferences":
        preferences.prefer(key, preferences.from_form(value, type or "text"), by=member)
    else:
        about = "user" if tab != "common" else "agent" if agent else "organisation"
        kind, subject = KINDS.get(tab, [Kind.FACT])[0], Subject.named(about, member, agent)
        memories.remember(text, by=member, key=key, kind=kind, subject=subject)


def _list_of(memory: Memory) -> str:
    tab = next((tab for tab, kinds in KINDS.items() if memory.kind in kinds), "items")
    return f"{reverse('memory')}?tab={tab if memory.owner_id else 'common'}".removesuffix("?tab=")
