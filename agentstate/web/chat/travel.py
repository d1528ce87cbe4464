"""The branch tree, one checkpoint's details, and going back to try another way."""

import uuid
from typing import Any
from uuid import UUID

from django import forms
from django.contrib import messages
from django.db import transaction
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from agentstate.approvals import lifecycle
from agentstate.conversations import access, branches, history, states
from agentstate.conversations.models import Branch, Checkpoint
from agentstate.core import exact
from agentstate.core.refusals import Invalid
from agentstate.memory import recollections
from agentstate.runtime.calls import actions
from agentstate.runtime.context import effects
from agentstate.runtime.control import inspection, travel
from agentstate.runtime.llm import compaction
from agentstate.web.chat import tree
from agentstate.web.chat.chats import MessageForm, branch_of, chat_url
from agentstate.web.common import selections, text, transcript
from agentstate.web.common.forms import Form, JsonField
from agentstate.web.common.pages import Request, go_to, number, page, render

MAX_WAITING = 1000
MAX_LISTED = 200  # Actions, in the form that edits a message.


class ResumeForm(Form):
    state = JsonField(label="The agent's state, as JSON", widget=forms.Textarea({"rows": 8}))
    key = forms.CharField(max_length=255, widget=forms.HiddenInput)

    def clean_state(self) -> Any:
        if not isinstance(self.cleaned_data["state"], dict):
            raise forms.ValidationError("The state must be a JSON object, in braces.")
        return self.cleaned_data["state"]


@page(admins_see_all=True)
def overview(request: Request, pk: UUID) -> HttpResponse:
    conversation = (branch := branch_of(request, pk)).conversation
    context: dict[str, Any] = {"conversation": conversation, "branch": branch}
    context["can_write"] = access.can_take_part(request.user, conversation)
    return render(request, "travel/tree.html", drawing=tree.draw(conversation), **context)


@page(admins_see_all=True)
def compare(request: Request, pk: UUID) -> HttpResponse:
    first = branch_of(request, pk)
    other = get_object_or_404(first.conversation.branches, number=number(request.GET.get("with")))
    shared = branches.shared_length(first, other)
    return render(
        request,
        "travel/compare.html",
        conversation=first.conversation,
        shared=shared,
        sides=[_side(branch, shared) for branch in (first, other)],
        changes=states.difference(history.latest_state(first), history.latest_state(other)),
    )


@page("GET", "POST", admins_see_all=True)
def checkpoint(request: Request, pk: UUID, checkpoint_id: int) -> HttpResponse:
    found = _checkpoint(request, pk, checkpoint_id)
    conversation, inside = found.branch.conversation, inspection.inspect(found)
    is_answer = inspection.is_final_answer(found)

    def resume(state: states.State, key: str) -> object:
        edited = state if states.difference(inside.state, state) else None
        if is_answer:  # The agent has nothing to go on with until the next message.
            return branches.fork(conversation, found.pk, by=request.user, state=edited)
        return travel.resume(conversation, found.pk, by=request.user, state=edited, key=key).branch

    initial = {"state": exact.dumps(inside.state, indent=2), "key": uuid.uuid4().hex}
    form = ResumeForm.of(request, initial=initial)
    if form.submit(resume):
        return go_to(request, chat_url(form.result))
    return render(
        request,
        "travel/checkpoint.html",
        checkpoint=found,
        conversation=conversation,
        inside=inside,
        is_answer=is_answer,
        recalled=recollections.given_to([found], request.user).get(found.pk),
        sent=[(message, compaction.shown_text(message)) for message in inside.sent],
        form=form,
        can_write=access.can_take_part(request.user, conversation) and not found.branch.caller_id,
        run=found.run_id and conversation.runs.filter(pk=found.run_id).first(),
        chat_url=chat_url(found.branch, found.position),
    )


@page(admins_see_all=True)
def show(request: Request, pk: UUID, checkpoint_id: int) -> HttpResponse:
    """Opens the chat at a message, on the current branch if that has it."""
    found = _checkpoint(request, pk, checkpoint_id)
    current = found.branch.conversation.branch
    is_on_current = current.holder_of(found.position) == found.branch_id
    branch = current if is_on_current else found.branch
    return go_to(request, chat_url(branch, found.position, request.GET.get("q", "")))


@page("POST")
def fork(request: Request, pk: UUID, checkpoint_id: int) -> HttpResponse:
    conversation = branch_of(request, pk).conversation
    return go_to(request, chat_url(branches.fork(conversation, checkpoint_id, by=request.user)))


@page("GET", "POST")
def edit(request: Request, pk: UUID, checkpoint_id: int) -> HttpResponse:
    found = _checkpoint(request, pk, checkpoint_id)
    member, shown = request.user, branch_of(request, pk)
    waiting = transcript.waiting_requests(shown, here=True)
    own = [asked for asked in waiting if asked.requester_id == member.pk]

    def show_form(**values: Any) -> HttpResponse:
        later = actions.with_effects(effects.after(shown, found.position))
        values |= {"actions": actions.of_calls(later, MAX_LISTED), "action_count": later.count()}
        return render(
            request, "travel/edit.html", checkpoint=found, branch=shown, waiting=own, **values
        )

    if request.method == "GET":
        return show_form(key=uuid.uuid4().hex)
    content, key = MessageForm.of(request).values()
    choice = request.POST.get("waiting")
    to_undo = [*selections.ticked(request, "call", MAX_LISTED)] if "call" in request.POST else []
    seen = [*selections.ticked(request, "request", MAX_WAITING)] if choice else []
    is_unasked = choice not in {"withdraw", "keep"} or any(asked.pk not in seen for asked in own)
    if own and is_unasked:
        if not request.htmx:
            raise Invalid("A request is waiting. Choose whether to withdraw it or to keep it.")
        # It was filed while they were typing.
        return show_form(key=key, typed=content, ticked=to_undo)
    with transaction.atomic():
        if choice == "withdraw":
            for late in travel.withdraw(shown.conversation, seen, by=member):
                news = f"{text.label(late.tool)} could not be withdrawn: it had been approved."
                messages.warning(request, news)
        run = travel.resend(shown.conversation, found.pk, content, by=member, key=key, undo=to_undo)
        for asked in own if choice == "keep" else ():
            lifecycle.keep(asked, by=member)
    return go_to(request, chat_url(run.branch))


@page("POST")
def regenerate(request: Request, pk: UUID, checkpoint_id: int) -> HttpResponse:
    run = travel.regenerate(branch_of(request, pk).conversation, checkpoint_id, by=request.user)
    return go_to(request, chat_url(run.branch))


@page("POST")
def switch(request: Request, pk: UUID) -> HttpResponse:
    branches.switch(branch := branch_of(request, pk), by=request.user)
    return go_to(request, chat_url(branch, number(request.GET.get("at"))))


@page("GET", "POST", admins_see_all=True)
def version(request: Request, pk: UUID, position: int) -> HttpResponse:
    """Go to another version of a message, on the branch through it that was viewed last."""
    branch = branches.last_seen_through(branch_of(request, pk), position)
    if request.method == "POST":
        branches.switch(branch, by=request.user)
    return go_to(request, chat_url(branch, position))


@page("POST")
def rename(request: Request, pk: UUID) -> HttpResponse:
    branches.rename(branch_of(request, pk), request.POST.get("name", ""), by=request.user)
    return go_to(request, reverse("tree", args=[pk]))


def _checkpoint(request: Request, pk: UUID, checkpoint_id: int) -> Checkpoint:
    here = Checkpoint.objects.filter(branch__conversation=branch_of(request, pk).conversation)
    return get_object_or_404(here, pk=checkpoint_id)


def _side(branch: Branch, shared: int) -> dict[str, Any]:
    length = history.length(branch)
    last = min(length, shared + transcript.PAGE)
    return {
        "branch": branch,
        "entries": transcript.between(branch, shared, last),
        "left_out": length - last,
        "url": chat_url(branch),
    }
