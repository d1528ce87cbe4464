"""Finding chats, and what is done to a chat as a whole."""

from typing import Any
from uuid import UUID

from django import forms
from django.http import Http404, HttpResponse, HttpResponseBase, JsonResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from agentstate.accounts import grants
from agentstate.conversations import access, library, search, unread
from agentstate.conversations.models import Conversation
from agentstate.core import searching
from agentstate.core.paging import following
from agentstate.documents import quotes
from agentstate.http import downloads
from agentstate.memory import forgetting
from agentstate.runtime.control import inspection
from agentstate.runtime.control.browsing import ChatQuery
from agentstate.runtime.definitions import access as agent_access
from agentstate.runtime.privacy import retention
from agentstate.web.chat.chats import branch_of
from agentstate.web.common import consequences
from agentstate.web.common.forms import Filters, Form, HolderField
from agentstate.web.common.pages import Request, came_from, go_to, page, render
from agentstate.web.common.sidebar import PAGE, Sidebar

TITLES = 8  # Shown at a time in a search, above the messages.
STATES = {
    "running": "Running",
    "waiting": "Waiting for approval",
    "needs_attention": "Needs attention",
}
SHELVES: dict[str, tuple[str, dict[str, Any]]] = {
    "": ("Chats", {"archived": False}),
    "unread": ("Unread", {"archived": False, "unread": True}),
    "pinned": ("Pinned", {"pinned": True, "shared": False}),
    "shared": ("Shared with you", {"shared": True}),
    "archived": ("Archived", {"archived": True, "shared": False}),
}


class ChatFilters(Filters):
    q = forms.CharField(required=False, max_length=searching.MAX_LENGTH)
    agent = forms.CharField(required=False)
    state = forms.ChoiceField(choices=list(STATES.items()), required=False)
    shelf = forms.ChoiceField(choices=[(name, name) for name in SHELVES], required=False)
    after = forms.UUIDField(required=False)
    after_hit = forms.IntegerField(required=False, min_value=1, max_value=2**63 - 1)


class ShareForm(Form):
    holder = HolderField()
    right = forms.TypedChoiceField(
        label="Access", choices=list(access.RIGHTS.items()), required=False, empty_value=None
    )


@page()
def browse(request: Request) -> HttpResponse:
    chosen = dict.fromkeys(ChatFilters.base_fields, "") | ChatFilters.chosen(request)
    text = chosen["q"]
    # A search looks in the archive too.
    where = SHELVES[chosen["shelf"]][1] if chosen["shelf"] or not text else {}
    shelf = ChatQuery(request.user, agent=chosen["agent"], state=chosen["state"], **where)
    listed = search.titled(shelf.conversations(), text) if text else shelf.conversations()
    listed = following(inspection.with_state(listed), "-updated_at", _one(chosen["after"]))
    size = TITLES if text else PAGE
    chats = [] if chosen["after_hit"] else list(listed.prefetch_related("owner")[: size + 1])
    after_hit = chosen["after_hit"] or None
    hits = [] if chosen["after"] else shelf.messages(text, size=PAGE + 1, after=after_hit)
    part = "hits" if after_hit else "chats" if chosen["after"] else None
    return render(
        request,
        f"library/{part}.html" if part and request.htmx else "library/browse.html",
        chosen=chosen,
        searched=searching.TextQuery(text),
        chats=chats[:size],
        after=chats[size:] and chats[size - 1].pk,
        hits=hits[:PAGE],
        after_hit=hits[PAGE:] and hits[PAGE - 1].passage.pk,
        shelves={name: title for name, (title, _) in SHELVES.items()},
        states=STATES,
        agents=agent_access.open_to(request.user),
    )


@page("GET", "POST")
def unread_chats(request: Request) -> HttpResponse:
    """GET lists the ids of unread chats, for the sidebar. POST marks them all as read."""
    if request.method == "GET":
        return JsonResponse({"chats": [*unread.latest(request.user)]})
    unread.clear_all(request.user)
    return go_to(request, reverse("browse", query={"shelf": "unread"}))


@page()
def more_for_sidebar(request: Request, pk: UUID) -> HttpResponse:
    chats = Sidebar(request.user).recent(after=(last := get_object_or_404(Conversation, pk=pk)))
    return render(request, "parts/chat_links.html", chats=chats, is_recent=True, last=last)


@page()
def menu(request: Request, pk: UUID) -> HttpResponse:
    """The menu of one of the member's own chats, for the sidebar."""
    conversation = get_object_or_404(request.user.conversations, pk=pk)
    context = {"conversation": conversation, "branch": conversation.branch, "right": "own"}
    count = forgetting.count_from(conversation.pk, request.user)
    return render(request, "chat/menu.html", memories_from_here=count, **context)


@page("POST")
def arrange(request: Request, pk: UUID) -> HttpResponse:
    flags = {
        name: request.POST[name] == "1" for name in ("pinned", "archived") if name in request.POST
    }
    changes: dict[str, Any] = flags or {"title": request.POST.get("title", "")}
    library.update(get_object_or_404(Conversation, pk=pk), by=request.user, **changes)
    if flags.get("archived"):
        return _leave(request, pk, "Archived. It is under Search, in Archived.")
    return go_to(request, came_from(request) or reverse("chat", args=[pk]))


@page("POST")
def delete(request: Request, pk: UUID) -> HttpResponse:
    conversation = get_object_or_404(Conversation, pk=pk)
    retention.delete(conversation, by=request.user, with_memories="with_memories" in request.POST)
    return _leave(request, pk, "Deleted.")


@page("GET", "POST")
def share(request: Request, pk: UUID) -> HttpResponse:
    conversation = get_object_or_404(Conversation, pk=pk)
    access.require_owner(conversation, request.user)
    form = ShareForm.of(request)
    warning = None

    @consequences.confirmed(request, "Taking this right away")
    def change(holder: grants.Holder, right: str | None) -> None:
        nonlocal warning
        despite = request.POST.getlist("despite")
        try:
            quotes.share(conversation, holder, right, by=request.user, despite=despite)
        except quotes.QuotesMore as more:
            warning = more

    if form.submit(change):
        if warning:
            return render(request, "library/share_warning.html", form=form, warning=warning)
        return go_to(request, request.path, "Saved.")
    shares = [(grants.name_of(who), access.RIGHTS[r]) for who, r in access.shares_of(conversation)]
    context = {"conversation": conversation, "shares": shares, "holders": grants.suggestions()}
    link = request.build_absolute_uri(reverse("chat", args=[pk]))
    return render(request, "library/share.html", form=form, link=link, **context)


@page(admins_see_all=True)
def export(request: Request, pk: UUID, form: str) -> HttpResponseBase:
    if form not in {"json", "md"}:
        raise Http404
    return downloads.exported(branch_of(request, pk), form, by=request.user)


@page(admins_see_all=True)
def artifact(request: Request, pk: UUID, key: str) -> HttpResponse:
    return downloads.artifact(branch_of(request, pk).conversation, key)


def _leave(request: Request, pk: UUID, news: str) -> HttpResponse:
    """Redirect back, unless that page belongs to the chat that was just archived or deleted."""
    here = came_from(request)
    return go_to(request, here if here and str(pk) not in here else reverse("start"), news)


def _one(pk: UUID | str) -> Conversation | None:
    return Conversation.objects.filter(pk=pk).first() if pk else None
