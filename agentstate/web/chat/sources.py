"""The passage that a reply cites."""

from django.http import Http404, HttpResponse

from agentstate.conversations import access, branches, library
from agentstate.documents import citations, reading
from agentstate.web.common.pages import Request, page, render


@page(admins_see_all=True)
def source(request: Request, pk: int, count: int) -> HttpResponse:
    chat_id = citations.chat_of(pk, request.user.organisation_id)
    if not (chat := chat_id and library.find(chat_id)):
        raise Http404
    access.open_for(request.user, chat)
    reply = branches.checkpoint_in(chat, pk)
    if not (cited := next((c for c in reply.message.citations if c.number == count), None)):
        raise Http404
    around = reading.surroundings(chat, cited, request.user)
    context = {"conversation": chat, "reply": reply, "cited": cited, "around": around}
    passages = [*around.before, cited, *around.after] if around else [cited]
    return render(request, "documents/source.html", passages=passages, **context)
