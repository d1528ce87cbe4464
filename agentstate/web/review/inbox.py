from django import forms
from django.contrib import messages
from django.db.models import Count
from django.http import HttpResponse

from agentstate.approvals import decisions, duplicates, inbox
from agentstate.approvals.models import ApprovalRequest, Status
from agentstate.core import paging
from agentstate.web.common import selections, text
from agentstate.web.common.forms import Filters
from agentstate.web.common.pages import Request, back_to_list, number, page, render
from agentstate.web.common.sidebar import Sidebar
from agentstate.web.review.approvals import PAST, DecisionForm, tally

PAGE = 30
# A row shows arguments up to this long whole. Longer ones must be opened to be decided.
MAX_SUMMARY = 300
TABS = {"mine": "For you", "pending": "All pending", "closed": "Closed", "asked": "Your requests"}
COLUMNS = {
    "queue": "queue__name__iexact",
    "user": "requester__username__iexact",
    "tool": "tool__iexact",
    "status": "status",
}


class InboxFilters(Filters):
    tab = forms.ChoiceField(choices=list(TABS.items()), required=False)
    queue = forms.CharField(required=False)
    tool = forms.CharField(required=False)
    user = forms.CharField(required=False)
    status = forms.ChoiceField(choices=Status, required=False)
    after = forms.UUIDField(required=False)


@page(admins_see_all=True)
def requests(request: Request) -> HttpResponse:
    chosen = InboxFilters.chosen(request)
    tab = chosen.get("tab", "mine")
    sidebar = Sidebar(request.user)
    waiting = inbox.waiting_for(request.user, levels := sidebar.levels)
    counts = dict(waiting.values_list("queue").annotate(count=Count("*")).order_by())

    everything = ApprovalRequest.objects.filter(organisation=request.user.organisation_id)
    listed = {
        "mine": waiting,
        "pending": everything.filter(status=Status.PENDING),
        "closed": everything.exclude(status=Status.PENDING),
        "asked": everything.filter(requester=request.user),
    }[tab]
    lookups = {COLUMNS[name]: value for name, value in chosen.items() if name in COLUMNS}
    listed = listed.filter(**lookups)
    listed = listed.prefetch_related("requester", "queue").defer("schema", "reason")
    order = "due_at" if tab in {"mine", "pending"} else "-created_at"
    rows, following = paging.page(listed, order, chosen.get("after"), PAGE)
    same_actions = duplicates.of_several(rows, request.user)
    return render(
        request,
        "approvals/inbox.html",
        sidebar=sidebar,
        tabs=TABS,
        tab=tab,
        chosen=chosen,
        is_filtered=bool(lookups),
        statuses=Status.choices[1:],
        queues=request.user.organisation.queues.all() if request.user.is_admin else levels,
        counts=[(queue, counts[queue.pk]) for queue in levels if queue.pk in counts],
        total=sum(counts.values()),
        rows=[
            (
                row,
                text.one_line(inbox.as_shown_to(request.user, row, row.arguments)),
                next(iter(same_actions.get(row.pk, [])), None),
            )
            for row in rows
        ],
        left_behind=inbox.left_behind(rows),
        max_summary=MAX_SUMMARY,
        following=following,
    )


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
