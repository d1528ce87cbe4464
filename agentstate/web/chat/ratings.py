"""Thumbs up and down on a reply, and handing a chat over."""

from uuid import UUID

from django import forms
from django.http import HttpResponse
from django.urls import reverse

from agentstate.conversations import feedback
from agentstate.conversations.models import Feedback
from agentstate.core.refusals import Invalid
from agentstate.runtime.control import ratings
from agentstate.web.chat.chats import OUT_OF_DATE, branch_of
from agentstate.web.common.forms import Form, TypedText
from agentstate.web.common.pages import Request, go_to, page, render


class RatingForm(Form):
    rating = forms.ChoiceField(choices=Feedback.Rating, required=False)
    comment = TypedText(required=False)
    hand_over = forms.BooleanField(required=False)
    was_handed_over = forms.BooleanField(required=False)


@page("POST")
def rate(request: Request, pk: UUID, checkpoint_id: int) -> HttpResponse:
    """Save a thumb at once, and open a form for a comment. An empty rating withdraws the thumb."""
    conversation, member = branch_of(request, pk).conversation, request.user
    if not (form := RatingForm.of(request)).is_valid():
        raise Invalid(OUT_OF_DATE)
    typed, is_whole, given = form.cleaned_data, "comment" in request.POST, None
    if typed["rating"]:
        # Only a tick that was changed counts, or a stale form could undo a choice made elsewhere.
        is_chosen = typed["hand_over"] != typed["was_handed_over"]
        given = ratings.rate(
            conversation,
            checkpoint_id,
            by=member,
            rating=typed["rating"],
            comment=typed["comment"] if is_whole else None,
            hand_over=typed["hand_over"] if is_chosen else None,
        )
    else:
        feedback.withdraw(conversation, checkpoint_id, by=member)
    conversation.refresh_from_db(fields=["handed_over"])
    return render(
        request,
        "chat/rated.html",
        conversation=conversation,
        here=reverse("checkpoint", args=[pk, checkpoint_id]),
        rating=given and given.rating,
        given=None if is_whole else given,
        is_sent=is_whole,
        max_comment=feedback.MAX_COMMENT,
    )


@page("POST")
def take_back(request: Request, pk: UUID) -> HttpResponse:
    feedback.set_handed_over(branch_of(request, pk).conversation, False, by=request.user)
    news = "You have taken this chat back. It is out of every set and report."
    return go_to(request, reverse("chat", args=[pk]), news)
