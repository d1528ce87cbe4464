"""A member ties their Slack user to their account."""

from django.http import HttpResponse

from agentstate.approvals.models import SlackUser
from agentstate.approvals.slack import connection, users
from agentstate.web.common.pages import Request, go_to, go_with_secret, page, render


@page("GET", "POST")
def own_user(request: Request) -> HttpResponse:
    if "disconnect" in request.POST:
        users.disconnect(request.user, by=request.user)
        return go_to(request, request.path, "Disconnected.")
    if request.method == "POST":
        news = "Send this in Slack within 10 minutes. Whoever sends it can decide in your name."
        return go_with_secret(
            request, request.path, news, f"/agentstate {users.new_code(request.user)}"
        )
    connected = SlackUser.objects.filter(member=request.user).exclude(slack_id="").first()
    app = connection.app_of(request.user.organisation_id)
    return render(request, "account/slack.html", app=app, connected=connected)
