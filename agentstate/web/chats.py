import uuid
from typing import Any
from uuid import UUID

from django import forms
from django.db import transaction
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from accounts.errors import Invalid
from agentstate.demo.rules import runs_on_rules
from agentstate.web import transcript
from agentstate.web.forms import Form, TypedText
from agentstate.web.pages import Request, go_to, number, page, render
from agentstate.web.transcript import PAGE, Tail
from conversations import branches, history
from conversations.models import Branch, Checkpoint, Conversation
from runtime import registry, runs
from runtime.agents import Agent
from runtime.models import Run


class MessageForm(Form):
    content = TypedText(required=False)
    key = forms.CharField(max_length=255, required=False)

    def values(self) -> tuple[str, str]:
        if not self.is_valid():
            raise Invalid("The form is out of date. Reload the page.")
        return self.cleaned_data["content"], self.cleaned_data["key"]


def chat_url(branch: Branch, at: int | None = None) -> str:
    url = f"{reverse('chat', args=[branch.conversation_id])}?branch={branch.number}"
    return f"{url}&at={at}#message-{at}" if at else url


@page()
def home(request: Request) -> HttpResponse:
    agents = registry.agents()
    agent = agents.get(request.GET.get("agent", "")) or next(iter(agents.values()), None)
    return render(request, "chat/new.html", agents=agents.values(), **_composer(agent))


@page("POST")
def start(request: Request) -> HttpResponse:
    content, key = MessageForm.of(request).values()
    agent = registry.require(request.POST.get("agent", ""))
    with transaction.atomic():
        conversation = branches.start(request.user, agent=agent.name, key=key)
        runs.send(conversation, content, by=request.user, key=key)
    return go_to(request, reverse("chat", args=[conversation.pk]))


@page(admins_see_all=True)
def chat(request: Request, pk: UUID) -> HttpResponse:
    branch = branch_of(request, pk)
    tail = Tail(branch)
    at = number(request.GET.get("at"))
    last = min(tail.position, at + PAGE // 2) if at else tail.position
    return render(
        request,
        "chat/chat.html",
        **_shown(request, branch, last),
        **_composer(registry.agents().get(branch.conversation.agent)),
        branches=branch.conversation.branches.order_by("number"),
        tail=tail,
        at=at,
        last=last,
        is_at_end=last == tail.position,
    )


@page(admins_see_all=True)
def earlier(request: Request, pk: UUID, last: int) -> HttpResponse:
    branch = branch_of(request, pk)
    shown = _shown(request, branch, min(last, history.length(branch)))
    return render(request, "chat/earlier.html", **shown)


@page(admins_see_all=True)
def checkpoint(request: Request, pk: int) -> HttpResponse:
    found = get_object_or_404(Checkpoint.objects.select_related("branch__conversation"), pk=pk)
    branches.open_for(request.user, found.branch.conversation)
    return render(
        request,
        "chat/checkpoint.html",
        checkpoint=found,
        conversation=found.branch.conversation,
        state=history.state_at(found.branch, found.position),
        chat_url=chat_url(found.branch, found.position),
    )


@page("POST")
def send(request: Request, pk: UUID) -> HttpResponse:
    branch = branch_of(request, pk)
    content, key = MessageForm.of(request).values()
    runs.send(branch.conversation, content, by=request.user, key=key, branch=branch)
    return _done(request, branch)


@page("POST")
def fork(request: Request, pk: UUID, checkpoint_id: int) -> HttpResponse:
    conversation = get_object_or_404(Conversation, pk=pk)
    return go_to(request, chat_url(branches.fork(conversation, checkpoint_id, by=request.user)))


@page("POST")
def switch(request: Request, pk: UUID) -> HttpResponse:
    branches.switch(branch := branch_of(request, pk), by=request.user)
    return go_to(request, chat_url(branch))


@page("POST")
def stop(request: Request, pk: UUID) -> HttpResponse:
    runs.stop(run := get_object_or_404(Run, pk=pk), by=request.user)
    return _done(request, run.branch)


@page("POST")
def retry(request: Request, pk: UUID) -> HttpResponse:
    runs.retry(run := get_object_or_404(Run, pk=pk), by=request.user)
    return _done(request, run.branch)


def branch_of(request: Request, pk: UUID) -> Branch:
    conversation = get_object_or_404(Conversation, pk=pk)
    branches.open_for(request.user, conversation)
    wanted = number(request.GET.get("branch"))
    which = {"number": wanted} if wanted else {"pk": conversation.current_branch_id}
    return get_object_or_404(conversation.branches, **which)


def _shown(request: Request, branch: Branch, last: int) -> dict[str, Any]:
    before = max(0, last - PAGE)
    return {
        "conversation": branch.conversation,
        "branch": branch,
        "entries": transcript.between(branch, before, last),
        "before": before,
        "is_mine": branch.owner_id == request.user.pk,
    }


def _composer(agent: Agent | None) -> dict[str, Any]:
    return {
        "agent": agent,
        "key": uuid.uuid4().hex,
        "on_rules": agent and runs_on_rules(agent.step),
        "lacks_model": agent and not (agent.step or agent.chosen_model),
    }


def _done(request: Request, branch: Branch) -> HttpResponse:
    """The event stream brings the change to an open page."""
    return HttpResponse(status=204) if request.htmx else go_to(request, chat_url(branch))
