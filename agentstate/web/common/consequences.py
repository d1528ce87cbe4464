"""Asks for confirmation before an action that ends other people's work, and says how much.

The action is really done and then rolled back, so the count cannot differ from what happens.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import transaction
from django.db.models import Q
from django.http import HttpRequest
from django.template.defaultfilters import pluralize

from agentstate.accounts import scope
from agentstate.audit.models import Event
from agentstate.core import clock

_ENDINGS = {
    "unfinished run": Q(action__in=["run.cancelled", "run.stop_requested"]),
    "open approval request": Q(action="approval.cancelled"),
    "schedule": Q(action__in=["schedule.ended", "schedule.deleted"]),
    "hook": Q(action="hook.deleted"),
}


class NeedsConfirmation(Exception):
    def __init__(self, act: str, losses: list[str]) -> None:
        self.act, self.losses = act, losses
        self.answer = ", ".join(losses)  # If more is at stake by then, they are asked again.


@contextmanager
def confirmed(request: HttpRequest, act: str) -> Iterator[None]:
    """A context manager or decorator. `act` starts the question's sentence: "Blocking the tool"."""
    member: Any = request.user
    began = clock.now()
    with transaction.atomic():
        yield
        with scope.of_organisation(member.organisation_id):
            theirs = Event.objects.filter(
                organisation=member.organisation_id, actor=member, at__gte=began
            )
            losses = [
                _in_words(noun, people)
                for noun, endings in _ENDINGS.items()
                if (people := [*theirs.filter(endings).values_list("user", flat=True)])
            ]
        question = NeedsConfirmation(act, losses)
        if losses and request.POST.get("confirmed") != question.answer:
            raise question


def _in_words(noun: str, people: list[int]) -> str:
    count, whose = len(people), len({*people})
    return f"{count:,} {noun}{pluralize(count)}, of {whose} {pluralize(whose, 'person,people')}"
