"""Lists the turns that forgetting took out of recall, and the near matches, each with a switch."""

from datetime import datetime
from typing import Any

from django import forms
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.template.defaultfilters import pluralize
from django.urls import reverse

from agentstate.conversations.models import Checkpoint
from agentstate.core import clock, paging
from agentstate.memory import forgetting, memories, withdrawals
from agentstate.memory.models import Withdrawal
from agentstate.web.common import selections
from agentstate.web.common.forms import Form
from agentstate.web.common.pages import Request, go_to, number, page, render

PAGE = 50


class SeenForm(Form):
    seen_at = forms.DateTimeField()


def listed(request: Request) -> dict[str, Any]:
    member = request.user
    out = withdrawals.of(member).select_related("conversation")
    out_now, older = paging.page(out, "-at", number(request.GET.get("older")), PAGE)
    close = withdrawals.close_to(member).select_related("conversation").order_by("-at", "-pk")
    return {
        "withdrawn": withdrawals.with_turns(out_now),
        "older": older,
        "close_turns": withdrawals.with_turns([*close[:PAGE]]),
        "close_memories": forgetting.came_close(member)[:PAGE],
        "seen_at": clock.now().isoformat(),
    }


def show_outcome(request: Request, began: datetime, back: str, news: str) -> HttpResponse:
    """Redirect to the list of withdrawn turns if the change added to it, and otherwise go back."""
    member = request.user
    out = withdrawals.of(member).filter(at__gte=began).count()
    close = withdrawals.close_to(member).filter(at__gte=began).count()
    close += forgetting.came_close(member).filter(came_close_at__gte=began).count()
    if out:
        news += f" {out:,} message{pluralize(out, ' was,s were')} taken out of recall."
    if close:
        news += f" {close:,} came close and {pluralize(close, 'was,were')} kept: please check."
    return go_to(request, _list() if out or close else back, news)


@page("POST")
def forget_turn(request: Request, pk: int) -> HttpResponse:
    get_object_or_404(Checkpoint, pk=pk, owner=request.user)
    began = clock.now()
    forgetting.forget_turn(pk, by=request.user)
    return show_outcome(request, began, reverse("memory"), "Forgotten.")


@page("POST")
def forget_ticked(request: Request) -> HttpResponse:
    began, ticked = clock.now(), selections.ticked(request, "item", PAGE)
    for memory in (chosen := [*memories.own(request.user).filter(pk__in=ticked)]):
        forgetting.forget(memory, by=request.user)
    news = f"{len(chosen)} memor{pluralize(chosen, 'y was,ies were')} forgotten."
    return show_outcome(request, began, _list(), news)


@page("POST")
def keep_the_rest(request: Request) -> HttpResponse:
    SeenForm.of(request).submit(lambda seen_at: forgetting.keep_near_matches(request.user, seen_at))
    return go_to(request, _list(), "They stay in recall.")


@page("POST")
def put_back(request: Request, pk: int) -> HttpResponse:
    withdrawals.put_back(withdrawal := _listed_turn(request, pk), by=request.user)
    return _switched(request, withdrawal, "It can be recalled again.")


@page("POST")
def take_out(request: Request, pk: int) -> HttpResponse:
    withdrawals.take_out(withdrawal := _listed_turn(request, pk), by=request.user)
    return _switched(request, withdrawal, "It is out of recall.")


def _listed_turn(request: Request, pk: int) -> Withdrawal:
    return get_object_or_404(withdrawals.listed_for(request.user), pk=pk)


def _switched(request: Request, withdrawal: Withdrawal, news: str) -> HttpResponse:
    if not request.htmx:
        return go_to(request, _list(), news)
    withdrawal.refresh_from_db(fields=["in_recall"])
    return render(request, "memory/switch.html", withdrawal=withdrawal)


def _list() -> str:
    return reverse("memory", query={"tab": "withdrawn"})
