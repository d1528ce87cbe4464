"""A member's memory page."""

import re
from datetime import datetime
from typing import Any
from uuid import UUID

from django import forms
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404
from django.template.defaultfilters import pluralize
from django.urls import reverse
from django.urls.converters import UUIDConverter

from agentstate.accounts.models import Member, validate_name
from agentstate.conversations.models import Checkpoint
from agentstate.core import clock, paging
from agentstate.http import downloads
from agentstate.memory import distillation, memories, preferences, recall, vectors, withdrawals
from agentstate.memory.memories import Subject
from agentstate.memory.mentions import Fact
from agentstate.memory.models import CURRENT, UNEXPIRED, Kind, Memory
from agentstate.memory.recall import Recalled
from agentstate.runtime.definitions import access
from agentstate.web.common.forms import Filters, Form, TypedText
from agentstate.web.common.pages import Request, go_to, number, page, render

PAGE = 50
MAX_ALSO = 20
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


class PreferenceForm(Form):
    key = forms.CharField(label="Preference", max_length=memories.MAX_KEY)
    value = TypedText(widget=forms.TextInput)


@page("GET", "POST")
def overview(request: Request) -> HttpResponse:
    member, chosen = request.user, MemoryFilters.chosen(request)
    tab, query = chosen.get("tab", ""), chosen.get("q", "").strip()
    form, began = _form_for(request, tab), clock.now()
    if form and form.submit(lambda **given: _add(member, tab, **given)):
        return _after_change(request, began, request.get_full_path(), "Remembered.")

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
        distils=bool(distillation.quiet_period(member.organisation_id)),
        **(_withdrawn(request) if tab == "withdrawn" else {}),
    )


@page("GET", "POST")
def detail(request: Request, pk: UUID) -> HttpResponse:
    shown = Memory.objects.filter(UNEXPIRED).exclude(access.hidden_memories(request.user))
    asked_for = get_object_or_404(shown, pk=pk)
    versions = list(memories.history(asked_for).select_related("author")[:100])
    memory = next((one for one in versions if not one.superseded_at), asked_for)
    is_preference = memory.kind == Kind.PREFERENCE
    typed = preferences.shown(memory.value) if is_preference else memory.text

    def correct(text: str) -> None:
        if is_preference:  # `asked_for` is the version that the page showed.
            preferences.correct_typed(asked_for, text, by=request.user)
        else:
            memories.correct(asked_for, text, by=request.user)

    form = TextForm.of(request, initial={"text": typed})
    form.fields["text"].label = "Value" if is_preference else "Text"
    began = clock.now()
    if form.submit(correct):
        untrue = Fact.of(memory.text, corrected_to=form.cleaned_data["text"])
        return _after_change(request, began, _list_of(memory), "Saved.", untrue)
    if form.errors and memory != asked_for:
        form.add_error(None, f"It now says “{typed}”. Save again to replace that with yours.")
    said = Checkpoint.objects.filter(pk=memory.checkpoint_id or 0).select_related("branch").first()
    context = {"form": form, "memory": memory, "versions": versions, "said": said}
    context["can_change"] = Subject.of(memory).is_changeable_by(request.user)
    return render(request, "memory/detail.html", back=_list_of(memory), **context)


@page("POST")
def forget(request: Request, pk: UUID) -> HttpResponse:
    began = clock.now()
    memories.forget(memory := get_object_or_404(Memory, pk=pk), by=request.user)
    return _after_change(request, began, _list_of(memory), "Forgotten.", Fact.of(memory.text))


@page("POST")
def forget_turn(request: Request, pk: int) -> HttpResponse:
    get_object_or_404(Checkpoint, pk=pk, owner=request.user)
    began = clock.now()
    fact = memories.forget_turn(pk, by=request.user)
    return _after_change(request, began, reverse("memory"), "Forgotten.", fact)


@page("POST")
def put_back(request: Request, pk: int) -> HttpResponse:
    withdrawals.put_back(get_object_or_404(withdrawals.of(request.user), pk=pk), by=request.user)
    return go_to(request, f"{reverse('memory')}?tab=withdrawn", "It can be recalled again.")


@page("POST")
def pause(request: Request) -> HttpResponse:
    memories.set_paused(request.user, request.POST.get("paused") == "1")
    return go_to(request, reverse("memory"))


@page()
def export(request: Request) -> HttpResponseBase:
    return downloads.own_memories(request.user)


def _after_change(
    request: Request, began: datetime, back: str, news: str, untrue: Fact | None = None
) -> HttpResponse:
    """Redirect, listing the turns taken out of recall and the memories that may need to go."""
    count = withdrawals.of(request.user).filter(at__gte=began).count()
    others = memories.mentioning(request.user, untrue) if untrue else Memory.objects.none()
    also = list(others.filter(created_at__lt=began).values_list("pk", flat=True)[:MAX_ALSO])
    if count:
        news += f" {count:,} message{pluralize(count, ' was,s were')} taken out of recall."
    listing = reverse("memory", query={"tab": "withdrawn", "also": also})
    return go_to(request, listing if count or also else back, news)


def _withdrawn(request: Request) -> dict[str, Any]:
    theirs = withdrawals.of(request.user).select_related("conversation")
    listed, older = paging.page(theirs, "-at", number(request.GET.get("older")), PAGE)
    named = re.findall(UUIDConverter.regex, " ".join(request.GET.getlist("also")))[:MAX_ALSO]
    return {
        "withdrawn": withdrawals.with_turns(listed),
        "older": older,
        "also": [*map(Recalled.of, memories.own(request.user).filter(pk__in=named))],
    }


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
    member: Member, tab: str, key: str, text: str = "", value: str = "", agent: str = ""
) -> None:
    if tab == "preferences":
        preferences.prefer_typed(key, value, by=member)
    else:
        about = "user" if tab != "common" else "agent" if agent else "organisation"
        kind, subject = KINDS.get(tab, [Kind.FACT])[0], Subject.named(about, member, agent)
        memories.remember(text, by=member, key=key, kind=kind, subject=subject)


def _list_of(memory: Memory) -> str:
    tab = next((tab for tab, kinds in KINDS.items() if memory.kind in kinds), "items")
    return f"{reverse('memory')}?tab={tab if memory.owner_id else 'common'}".removesuffix("?tab=")
