"""Acting on the rows that someone has ticked in a list."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar
from uuid import UUID

from django.contrib import messages

from agentstate.core.refusals import Invalid, Refused
from agentstate.web.common.pages import Request

T = TypeVar("T")


def ticked(request: Request, name: str, most: int) -> dict[UUID, str]:
    """The ticked ids, each with whatever follows a colon in its checkbox's value."""
    chosen = {}
    for value in request.POST.getlist(name):
        with suppress(ValueError):
            pk, _, rest = value.partition(":")
            chosen[UUID(pk)] = rest
    if not 0 < len(chosen) <= most:
        raise Invalid(f"Select between 1 and {most:,} {name}s.")
    return chosen


def act_on_each(
    request: Request, rows: Iterable[T], act: Callable[[T], object], undone: str
) -> int:
    """Act on each row separately, so that one refusal stops no other. Returns how many worked.

    Order the rows by conversation, so that two people's locks cannot cross.
    """
    done, refusals = 0, Counter[str]()
    for row in rows:
        try:
            act(row)
            done += 1
        except Refused as refusal:
            refusals[str(refusal)] += 1
    for sentence, count in refusals.most_common(5):
        messages.error(request, f"{count:,} {undone}. {sentence}")
    return done
