"""What every page shares: the signed-in member's scope, rendering, and errors."""

import zoneinfo
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import wraps
from typing import Any, cast
from urllib.parse import unquote

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import RequestDataTooBig
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, JsonResponse
from django.middleware.gzip import GZipMiddleware
from django.shortcuts import redirect
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils import timezone
from django.utils.cache import add_never_cache_headers
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_http_methods
from django_htmx.http import HttpResponseClientRedirect
from django_htmx.middleware import HtmxDetails

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.conversations.readings import NeedsReason
from agentstate.core.refusals import Refused
from agentstate.http import errors, throttling
from agentstate.web.common import markup, sidebar
from agentstate.web.common.consequences import NeedsConfirmation
from agentstate.web.common.text import encodable


class Request(HttpRequest):
    user: Member
    htmx: HtmxDetails


View = Callable[..., HttpResponseBase]

GONE = "That is no longer there. It may have been removed in another tab, or by someone else."
_WRITTEN_FIELDS = ["comment", "content", "instructions", "reason", "text"]
_gzip = GZipMiddleware(HttpResponse)


def page(
    *methods: str,
    admins_see_all: bool = False,
    admins_only: bool = False,
    auditors_too: bool = False,
    holds_transaction: bool = True,
) -> Callable[[View], View]:
    """Runs the view in one transaction, in the member's scope or, for admins, a wider one.

    An auditor can post to no page and open no admin's page, unless it is for `auditors_too`.
    """

    def decorate(view: View) -> View:
        @require_http_methods(list(methods or ["GET", "HEAD"]))
        @wraps(view)
        def scoped(request: Request, **arguments: Any) -> HttpResponseBase:
            member = request.user
            if not member.is_authenticated:
                return _to_sign_in(request)
            is_admitted_auditor = auditors_too and member.is_auditor
            wide = (admins_see_all or admins_only) and (member.is_admin or is_admitted_auditor)
            seen = (
                scope.of_organisation(member.organisation_id) if wide else scope.of_member(member)
            )
            with (
                seen if holds_transaction else nullcontext(),
                timezone.override(time_zone(request)),
            ):
                try:
                    throttling.count(member, member.organisation.max_requests)
                    if admins_only and not is_admitted_auditor:
                        member.require_admin()
                    if request.method == "POST" and not auditors_too:
                        member.refuse_auditor()
                    response = view(request, **arguments)
                except NeedsConfirmation as question:
                    response = _ask(request, question)
                except Refused as refusal:
                    response = _refused(request, refusal)
                except Http404:
                    if not (back := _back_to_form(request, GONE)):
                        raise
                    response = back
            add_never_cache_headers(response)
            # A long chat shrinks tenfold. Django pads what it compresses, against BREACH.
            is_page = isinstance(response, HttpResponse) and "html" in response.get(
                "Content-Type", ""
            )
            return _gzip.process_response(request, response) if is_page else response

        return scoped

    return decorate


def render(request: HttpRequest, template: str, **context: Any) -> HttpResponse:
    """The status is 400 if the `form` in the context has errors."""
    status = 400 if context.get("form") and context["form"].errors else 200
    context.setdefault("sidebar", sidebar.Sidebar(cast(Member, request.user)))
    with markup.budget():
        return HttpResponse(encodable(render_to_string(template, context, request)), status=status)


def go_to(request: Request, url: str, news: str = "") -> HttpResponse:
    if news:
        messages.success(request, encodable(news))
    return HttpResponseClientRedirect(url) if request.htmx else redirect(url)


def go_with_secret(request: Request, url: str, news: str, secret: str) -> HttpResponse:
    """Redirect to a page that shows a secret once. Reloading it creates no new secret.

    The secret travels in the signed messages cookie, so it is never stored on the server.
    """
    response = go_to(request, url, news)
    messages.success(request, secret, extra_tags="secret")
    return response


def back_to_list(request: Request, name: str, news: str = "") -> HttpResponse:
    """Redirect to a list, with the filters that this request's URL carries."""
    return go_to(request, reverse(name, query=request.GET), news)


def came_from(request: HttpRequest) -> str | None:
    """The address of our own page from which the request was made."""
    return own_address(request, request.headers.get("Referer", ""))


def own_address(request: HttpRequest, address: str) -> str | None:
    return address if url_has_allowed_host_and_scheme(address, request.get_host()) else None


def time_zone(request: HttpRequest) -> zoneinfo.ZoneInfo:
    """The browser's time zone, which app.js puts in a cookie."""
    with suppress(KeyError, ValueError, OSError):
        return zoneinfo.ZoneInfo(unquote(request.COOKIES["agentstate_zone"]))
    return zoneinfo.ZoneInfo("UTC")


def number(text: str | None) -> int | None:
    """A position or an id from a URL; anything else counts as absent."""
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 16 else None


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    if isinstance(exception, RequestDataTooBig):
        limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE // 2**20
        return error_page(request, 413, "Too large", f"A request has at most {limit} MiB.")
    return error_page(
        request, 400, "Bad request", "The server could not make sense of that request."
    )


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    return error_page(
        request, 404, "Not found", "There is nothing here, or it is not yours to see."
    )


def server_error(request: HttpRequest) -> HttpResponse:
    return error_page(request, 500, "Something went wrong", "It has been logged. Please try again.")


def stale_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    sentence = "Nothing was saved or decided. Reload the page, then try again."
    return error_page(request, 403, "This page is out of date", sentence, **_unsent(request))


def _ask(request: Request, question: NeedsConfirmation) -> HttpResponse:
    unwanted = {"csrfmiddlewaretoken", "confirmed"}
    posted = [pair for pair in request.POST.lists() if pair[0] not in unwanted]
    context = {"posted": posted, "back": came_from(request) or "/"}
    return render(request, "confirm.html", question=question, **context)


def _refused(request: Request, refusal: Refused) -> HttpResponse:
    if isinstance(refusal, NeedsReason) and request.method == "GET" and not request.htmx:
        wanted = {"next": request.get_full_path()}
        return redirect(reverse("give_reason", args=[refusal.conversation_id], query=wanted))
    sentence, status = encodable(str(refusal)), errors.status_of(refusal)
    back = _back_to_form(request, sentence) if status != 429 else None
    return back or error_page(request, status, "That cannot be done", sentence)


def _back_to_form(request: Request, sentence: str) -> HttpResponse | None:
    """Return to the page whose button was pressed, which then shows how things stand now."""
    if request.method != "POST" or request.htmx or not (back := came_from(request)):
        return None
    messages.error(request, sentence)
    return redirect(back)


def error_page(
    request: HttpRequest, status: int, title: str, sentence: str, **context: Any
) -> HttpResponse:
    if request.path.startswith(("/api/", *errors.PROTOCOLS)) or "HX-Request" in request.headers:
        return JsonResponse(errors.body(request.path, status, sentence), status=status)
    html = render_to_string("error.html", {"title": title, "sentence": sentence, **context})
    return HttpResponse(encodable(html), status=status)


def _to_sign_in(request: Request) -> HttpResponse:
    if request.htmx:  # A redirect would throw away what has been typed.
        return error_page(request, 401, "", "You are signed out. Sign in again in another tab.")
    if request.method != "POST":
        return redirect_to_login(request.get_full_path())
    sentence = "Your sign-in had ended, so nothing was saved or decided. Sign in, then do it again."
    return error_page(request, 401, "You are signed out", sentence, **_unsent(request))


def _unsent(request: HttpRequest) -> dict[str, Any]:
    """For an error page: the link back to the refused form, and the text that was typed into it."""
    if not (back := came_from(request)):
        return {}
    return {"back": back, "typed": [*filter(None, map(request.POST.get, _WRITTEN_FIELDS))]}
