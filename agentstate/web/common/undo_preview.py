"""The page that shows what would be undone, before anything is."""

from collections import Counter
from collections.abc import Collection
from uuid import UUID

from django.http import HttpResponse
from django.template.defaultfilters import pluralize

from agentstate.accounts import scope
from agentstate.core.refusals import Invalid
from agentstate.runtime.control import undos
from agentstate.web.common.pages import Request, render

LISTED = 200


def show(request: Request, call_ids: Collection[UUID], back: str) -> HttpResponse:
    with scope.of_organisation(request.user.organisation_id):
        found = undos.open_to(request.user, call_ids)
        able = [action for action in found if not action.obstacle]
        unable = [action for action in found if action.obstacle]
    return render(
        request,
        "undo/preview.html",
        able=able[:LISTED],
        count=len(able),
        by_tool=Counter((action.tool, action.undo_tool) for action in able).most_common(),
        call_ids=" ".join(str(action.id) for action in able),
        unable=unable[:LISTED],
        unable_count=len(unable),
        out_of_reach=len({*call_ids}) - len(found),
        back=back,
    )


def ids_in(texts: list[str]) -> list[UUID]:
    try:
        return [*map(UUID, texts)]
    except ValueError:
        raise Invalid("That is not the id of a call.") from None


def news_of(count: int) -> str:
    if not count:
        return "Nothing more was started. It is being undone already, or can no longer be."
    return f"{count:,} {pluralize(count, 'action is,actions are')} being undone."
