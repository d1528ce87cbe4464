"""The background jobs that keep failing."""

from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from agentstate.jobs import queue
from agentstate.web.common.pages import Request, go_to, page, render

PAGE = 100


@page(admins_only=True)
def failing(request: Request) -> HttpResponse:
    jobs = queue.failing_in_organisation(by=request.user)
    listed = jobs.order_by("-failures", "pk")[:PAGE]
    return render(request, "admin/jobs.html", jobs=listed, unlisted=max(0, jobs.count() - PAGE))


@page("POST", admins_only=True)
def retry(request: Request, pk: int) -> HttpResponse:
    job = queue.failing_in_organisation(by=request.user).filter(pk=pk)
    get_object_or_404(job)
    news = "It is being tried again." if queue.make_due(job) else "It is running now."
    return go_to(request, reverse("jobs"), news)
