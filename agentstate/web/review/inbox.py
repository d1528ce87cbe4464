from collections import Counter
from typing import NamedTuple

from django.contrib import messages
from django.db.models import Count
from django.http import HttpResponse

from agentstate.approvals import browsing, decisions, duplicates, inbox, standing
from agentstate.approvals.browsing import Requests
from agentstate.approvals.evidence import sources, wording
from agentstate.approvals.models import ApprovalRequest, Status
from agentstate.core import paging
from agentstate.core.exact import Json
from agentstate.core.refusals import Invalid
from agentstate.web.common import selections, text
from agentstate.web.common.pages import Request, back_to_list, number, page, render
from agentstate.web.common.sidebar import Sidebar
from agentstate.web.review import condition_rows, inbox_filters
from agentstate.web.review.approvals import PAST, DecisionForm, tally
from agentstate.web.review.inbox_filters import TABS, InboxFilters

PAGE = 30
# A row shows arguments up to this long whole. Longer ones must be opened to be decided.
MAX_SUMMARY = 300
LISTED_TOOLS = 12


class Row(NamedTuple):
    request: ApprovalRequest
    summary: str
    duplicate: duplicates.Duplicate | None
    warnings: list[tuple[str, str]]  # Of its values' sources.


@page(admins_see_all=True)
def requests(request: Request) -> HttpResponse:
    member, chosen = request.user, InboxFilters.chosen(request)
    tab, sidebar = chosen.get("tab", "mine"), Sidebar(member)
    conditions = condition_rows.given(request.GET)
    waiting = inbox.waiting_for(member, levels := sidebar.levels)
    by_queue, by_tool = Counter[int | None](), Counter[str]()
    counted = waiting.values_list("queue", "tool").annotate(count=Count("*")).order_by()
    for queue_id, tool, count in counted:
        by_queue[queue_id] += count
        by_tool[tool] += count
    sidebar.waiting = by_tool.total()  # Or the sidebar would count them again.
    everything = ApprovalRequest.objects.filter(organisation=member.organisation_id)
    listed = (
        standing.to_check(member, levels)
        if tab == "check"
        else {
            "mine": waiting,
            "pending": everything.filter(status=Status.PENDING),
            "closed": everything.exclude(status=Status.PENDING),
            "asked": everything.filter(requester=member),
        }[tab]
    )
    try:
        found = _find(request, inbox_filters.narrowed(listed, chosen, conditions), tab, chosen)
    except Invalid as problem:  # Ignoring a condition would offer the wrong requests for approval.
        found = {"problem": problem}
    return render(
        request,
        "approvals/inbox.html",
        sidebar=sidebar,
        tabs=TABS,
        tab=tab,
        chosen=chosen,
        conditions=condition_rows.with_blanks(conditions, 1),
        is_filtered=bool(conditions or chosen.keys() & inbox_filters.COLUMNS.keys()),
        statuses=Status.choices[1:],
        queues=member.organisation.queues.all() if member.is_admin else levels,
        counts=[(queue, by_queue[queue.pk]) for queue in levels if queue.pk in by_queue],
        tools=by_tool.most_common(LISTED_TOOLS),
        total=by_tool.total(),
        max_summary=MAX_SUMMARY,
        **found,
    )


def _find(request: Request, listed: Requests, tab: str, chosen: Json) -> Json:
    if argument := chosen.get("group"):
        return {"groups": inbox_filters.groups(request, listed, argument)}
    listed = listed.prefetch_related("requester", "queue").defer("schema", "reason")
    after = chosen.get("after")
    if argument := chosen.get("sort"):
        descending = "descending" in chosen
        found, following = browsing.sorted_page(
            listed, argument, descending=descending, after=after, size=PAGE
        )
    else:
        order = "due_at" if tab in {"mine", "pending"} else "-created_at"
        found, following = paging.page(listed, order, after, PAGE)
    same_actions = duplicates.of_several(found, request.user)
    rows = [
        Row(
            row,
            text.one_line(inbox.as_shown_to(request.user, row, row.arguments)),
            next(iter(same_actions.get(row.pk, [])), None),
            wording.warnings(evidence) if (evidence := sources.stored(row)) else [],
        )
        for row in found
    ]
    return {"rows": rows, "following": following, "left_behind": inbox.left_behind(found)}


@page("POST", admins_see_all=True)
def decide_several(request: Request) -> HttpResponse:
    verdict, comment, _ = DecisionForm.of(request).values()
    seen = selections.ticked(request, "request", PAGE)
    found = ApprovalRequest.objects.filter(pk__in=seen).order_by("conversation", "pk")
    if gone := len(seen) - len(found):
        messages.error(
            request, f"{gone} not decided. It has been escalated or moved out of your queues."
        )

    tallies: list[str] = []

    def decide(approval: ApprovalRequest) -> None:
        revision = number(seen[approval.pk]) or 0
        decisions.decide_once(
            approval, verdict, by=request.user, revision=revision, comment=comment
        )
        if approval.is_pending:
            tallies.append(
                f"{text.label(approval.tool)} for {approval.requester} {tally(approval)}"
            )

    done = selections.act_on_each(request, found, decide, "not decided")
    news = " ".join([f"You {PAST[verdict]} {done}.", *tallies])
    return back_to_list(request, "inbox", news if done else "")
