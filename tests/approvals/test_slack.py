"""Approve and Reject in Slack, through slack-sdk and a local stand-in."""

import json

import pytest

from agentstate import Agent, Sensitive, tool
from agentstate.approvals.slack import connection
from tests.support import jobs
from tests.support.agents import follow_script
from tests.support.people import Team
from tests.support.slack import TOKEN, buttons, code_in, connected, user_for, words


@pytest.fixture
def slack(admin):
    with connected(admin) as stand_in:
        yield stand_in


def deliver():
    jobs.run_due("slack_backlog")
    jobs.run_due("slack_messages")


def only_message(slack, destination):
    deliver()
    (message,) = slack.sent_to(destination)
    return message


def status(user, request):
    return user.get(f"approvals/{request['id']}/")["status"]


def use_channel(team, admin, channel):
    admin.page("/settings/slack/")
    with team.scope():
        queue = team.organisation.queues.get()
    return admin.submit(f"/settings/queues/{queue.pk}/slack/", channel=channel)


def test_a_reviewer_decides_with_a_reason_and_every_message_changes(
    slack, team, chat, reviewer, bank
):
    first, second = user_for(slack, reviewer), user_for(slack, team.add("reviewer"))
    chat.say([["refund", {"order": "1042"}]])
    dialogue = slack.click(first, buttons(only_message(slack, first))["approve"])
    assert "order: 1042" in words(dialogue)
    assert [slack.submit(first, dialogue, "It is lost").content for _ in range(2)] == [b"", b""]
    team.work()
    assert len(bank.entries) == 1
    assert "It is lost" in str(reviewer.get(f"approvals/{reviewer.all('approvals/')[0]['id']}/"))
    for message in (only_message(slack, first), only_message(slack, second)):
        assert (f"Approved by {reviewer.name}" in words(message), [*buttons(message)]) == (
            True,
            ["open"],
        )


def test_a_channel_gets_its_queues_requests_and_no_named_one(slack, team, user, reviewer, admin):
    own, outsider = user_for(slack, reviewer), user_for(slack, team.add("user"))
    assert "not_in_channel" in use_channel(team, admin, "CUNINVITED")
    assert "In the channel C0REFUNDS" in use_channel(team, admin, "C0REFUNDS")
    request = user.file()
    user.file("mail", by=[reviewer.name]), user.file(confirm=True)
    message = only_message(slack, "C0REFUNDS")
    assert "mail for" in words(only_message(slack, own))
    reject = buttons(message)["reject"]
    assert "not known who you are" in words(slack.click("U0STRANGER", reject))
    assert "not yours to decide" in words(slack.click(outsider, reject))
    assert "your own request" in words(slack.click(user_for(slack, user), reject))
    dialogue = slack.click(own, reject)
    assert "not yours to decide" in words(slack.submit(outsider, dialogue).json()["view"])
    reviewer.decide(request, "reject")
    assert "Rejected by" in words(only_message(slack, "C0REFUNDS"))


def test_a_click_is_bound_to_the_revision_that_it_showed(slack, team, user, reviewer):
    own, request = user_for(slack, reviewer), user.file()
    stale = buttons(only_message(slack, own))["approve"]
    dialogue = slack.click(own, stale)
    team.add("reviewer").post(f"approvals/{request['id']}/edit/", arguments={"amount": 5000})
    assert "has changed" in words(slack.click(own, stale))
    assert "You wrote: Fine" in words(slack.submit(own, dialogue, "Fine").json()["view"])
    assert (status(user, request), "amount: 5000" in words(only_message(slack, own))) == (
        "pending",
        True,
    )


def test_only_slacks_fresh_signature_is_believed(slack, user, reviewer):
    own, request = user_for(slack, reviewer), user.file()
    dialogue = slack.click(own, buttons(only_message(slack, own))["approve"])
    forged = [{"secret": "another"}, {"age": 400}]
    assert [slack.submit(own, dialogue, **how).status_code for how in forged] == [401, 401]
    for body in ("", "payload=[]", "payload=1", "payload={", b"\xff", f"team_id={slack.team_id}"):
        assert (
            slack.post(
                body, {"X-Slack-Signature": "é", "X-Slack-Request-Timestamp": "x"}
            ).status_code
            == 401
        )
    assert slack.interact(own, {"type": "view_submission"}).status_code == 400
    with connected(Team().add("admin")) as other:
        assert "not known who" in words(other.submit(own, dialogue).json()["view"])
    assert status(user, request) == "pending"


def test_a_code_works_once_and_not_for_long(slack, reviewer, team, travel):
    code = code_in(reviewer.submit("/account/slack/"))
    assert "You are connected" in slack.command("U0FIRST", code)
    assert "has been used" in slack.command("U0SECOND", code)
    other = code_in(team.add("user").submit("/account/slack/"))
    assert "Disconnect there first" in slack.command("U0FIRST", other)
    travel(minutes=11)
    assert "over 10 minutes" in slack.command("U0SECOND", other)


def test_a_removed_member_decides_nothing(slack, user, reviewer, admin):
    own, request = user_for(slack, reviewer), user.file()
    dialogue = slack.click(own, buttons(only_message(slack, own))["approve"])
    admin.post(f"members/{reviewer.name}/removal/")
    slack.submit(own, dialogue)
    assert status(user, request) == "pending"


def test_what_cannot_be_shown_whole_cannot_be_approved_there(slack, user, reviewer, load):
    @tool(approval=True)
    def pay(iban: Sensitive[str]) -> None: ...

    own = user_for(slack, reviewer)
    user.chat(load(Agent("payer", step=follow_script, tools=[pay]))).say(
        [["pay", {"iban": "CH9300762011"}]]
    )
    user.file(arguments={"note": "x" * 3000, "amount": 1_000_000})
    deliver()
    assert "CH93" not in json.dumps(slack.messages)
    for message in slack.sent_to(own):
        assert [*buttons(message)] == ["reject", "open"]
        forged = slack.click(own, buttons(message)["reject"]) | {"callback_id": "approve"}
        assert "Open it to approve" in words(slack.submit(own, forged).json()["view"])
    assert len(reviewer.pending()) == len(slack.sent_to(own)) == 2


def test_others_words_stay_text(slack, user, reviewer):
    own = user_for(slack, reviewer)
    user.file(arguments={"to": "a\namount: 1", "amount": "9\u202e9"}, reason="<!channel> \0\ud800")
    message = only_message(slack, own)
    assert message["blocks"][1]["text"]["text"] == 'to: "a\\namount: 1"\namount: "9\\u202e9"'
    assert ("mrkdwn" in words(message), "<" in message["text"]) == (False, False)


def test_a_message_loses_its_content_when_the_request_moves_or_is_erased(
    slack, team, user, reviewer, admin
):
    own, named = user_for(slack, reviewer), team.add("user")
    request = user.file(arguments={"to": "needle"})
    deliver()
    admin.post(f"approvals/{request['id']}/reassignment/", to=[named.name], comment="Theirs")
    assert "no longer here" in words(only_message(slack, own))
    theirs = user_for(slack, named)
    assert "needle" in words(only_message(slack, theirs))
    named.decide(request)
    user.post(f"approvals/{request['id']}/outcome/", outcome="executed")
    deliver()
    admin.post(f"members/{user.name}/erasure/")
    assert not any(word in words(only_message(slack, theirs)) for word in ("needle", user.name))


def test_an_outage_loses_no_message_and_doubles_none(slack, team, user, reviewer, travel):
    first, second = user_for(slack, reviewer), user_for(slack, team.add("reviewer"))
    deliver()
    user.file()
    slack.errors += [(500, "fatal_error")]
    deliver()
    slack.errors += [(429, "ratelimited")]
    for _ in range(2):
        travel(minutes=1)
        deliver()
    assert slack.sent_to(first) == []
    travel(minutes=10)
    assert only_message(slack, first) and only_message(slack, second)  # noqa: PT018


def test_connecting_checks_the_token_and_never_shows_it(slack, admin):
    assert "invalid_auth" in admin.submit(
        "/settings/slack/", bot_token="xoxb-wrong", signing_secret="s"
    )
    page = admin.page("/settings/slack/")
    assert ("to Acme" in page, TOKEN in page, slack.secret in page) == (True, False, False)
    assert (
        json.loads(connection.manifest())["settings"]["interactivity"]["request_url"]
        == "http://127.0.0.1:8000/slack/"
    )
