"""Who is told of a run, and of a request that is stuck."""

import json

import pytest

from agentstate import Agent, Sensitive, ask_user, tool
from agentstate.approvals import webhooks
from agentstate.approvals.models import Notification, Topic
from tests.support.agents import follow_script, pay, scripted
from tests.support.listeners import deliver, with_email

ASK = [["ask_user", {"question": "Which account?"}]]


@tool(approval=True)
def transfer(iban: Sensitive[str], note: str) -> None:
    pass


@pytest.fixture
def agent(load):
    return load(Agent("teller", step=follow_script, tools=[ask_user, pay, transfer, scripted]))


@pytest.fixture
def mail(mail_server, travel):
    mail_server.start()

    def received():
        travel(seconds=6)
        deliver()
        found = [(email["To"], email["Subject"], email.get_content()) for email in mail_server.mail]
        mail_server.mail.clear()
        return found

    return received


def heard(receiver, path):
    deliver()
    return [json.loads(body) for at, body, _ in receiver.received if at == path]


def fail(chat, hooks):
    hooks["step"] = lambda turn: 1 / 0
    return chat.say("Hi")


def test_a_webhook_gets_only_the_types_that_it_asked_for(
    team, user, admin, agent, bank, hooks, receiver, superuser
):
    webhooks.add_webhook(f"{receiver.url}/old", by=admin.member)
    admin.submit("/settings/notifications/", url=f"{receiver.url}/all", topics=Topic.values)
    done = user.chat(agent).say([["scripted", {"task": "Hi"}]])
    fail(user.chat(agent), hooks)
    user.chat(agent).say(ASK)
    bank.arm("1", "timeout")
    user.chat(agent).say([["pay", {"order": "1"}]])
    user.chat().say([["wire", {"amount": 500}]])

    assert [event["type"] for event in heard(receiver, "/old")] == ["approval.requested"]
    events = heard(receiver, "/all")
    assert [event["type"] for event in events] == [
        *["run.completed", "run.failed", "run.question", "tool.outcome_unknown"],
        *["run.needs_attention", "approval.requested", "queue.lacks_reviewers"],
    ]
    assert (events[0]["data"]["id"], events[2]["data"]["status"]) == (done["id"], "waiting")
    assert "Which account" not in str(events)


def test_a_member_is_emailed_what_they_chose_unless_they_have_seen_it(
    team, user, admin, agent, hooks, mail
):
    address = with_email(team, user, admin)
    user.chat(agent).say("Hi")
    (chat := user.chat(agent)).say(ASK)
    ((to, subject, body),) = mail()
    assert (to, subject) == (address, "teller has a question")
    assert ("> Which account?" in body, f"/chats/{chat.id}/" in body) == (True, True)

    fail(watched := user.chat(agent), hooks)
    watched.page()
    assert mail() == []

    user.submit("/account/emails/", run_emails=["run.completed"])
    fail(user.chat(agent), hooks)
    user.chat(agent).say("Hi")
    assert [subject for _, subject, _ in mail()] == ["teller has finished"]
    with team.scope():
        assert {notification.words for notification in Notification.objects.all()} == {None}


@pytest.mark.parametrize("is_stopped", [False, True])
def test_an_unknown_outcome_alerts_each_admin_once(
    team, user, admin, bank, hooks, mail, is_stopped
):
    address, chat = with_email(team, admin, admin), user.chat()
    bank.arm("1", "timeout")
    run = chat.say([["pay_by_key" if is_stopped else "pay", {"order": "1"}]])
    user.post(f"runs/{run['id']}/stop/")
    ((to, subject, body),) = mail()
    assert (to, "not known whether pay" in subject) == (address, True)
    assert f"/outcomes/{chat.calls()[0]['id']}/" in body


def test_a_queue_without_reviewers_alerts_the_admins_once_an_hour(team, user, admin, mail, travel):
    address, reviewer = with_email(team, admin, admin), team.reviewer_of("wires")
    for _ in range(2):
        user.chat().say([["wire", {"amount": 500}]])
    assert mail() == []
    team.grant(reviewer.member, "wires", 0)
    user.chat().say([["wire", {"amount": 500}]])
    assert [email[:2] for email in mail()] == [
        (address, "A request for wire in wires has too few reviewers")
    ]
    travel(hours=1)
    user.chat().say([["wire", {"amount": 500}]])
    assert len(mail()) == 1


def test_a_reviewers_email_and_slack_say_what_is_asked(
    team, user, reviewer, admin, agent, mail, receiver
):
    with_email(team, reviewer, admin)
    webhooks.add_webhook(f"{receiver.url}/slack", kind="slack", by=admin.member)
    note = "<!channel> ``` <https://evil.test|Open> & more\n\nhttps://evil.test"
    user.chat(agent).say([["transfer", {"iban": "DE02120300000000202051", "note": note}]])
    user.chat().say([["close_account", {}]])
    reviewer.decide(request := reviewer.pending()[0])

    ((_, _, body),) = mail()
    assert ("> iban: [masked " in body, "> Reason: Because you asked." in body) == (True, True)
    assert "\nhttps://evil.test" not in body
    asked, approved = (post["text"] for post in heard(receiver, "/slack"))
    assert "&lt;!channel&gt;" in asked
    assert (asked.count("```"), asked.count("<"), " &amp; more" in asked) == (2, 1, True)
    assert asked.endswith(f"/approvals/{request['id']}/|Open the request>")
    assert (approved.startswith("transfer was approved"), "DE0212030" in asked + body) == (
        True,
        False,
    )


def test_deleting_a_chat_or_erasing_a_guest_drops_their_notifications(
    team, user, admin, agent, receiver
):
    def count():
        with team.scope():
            return Notification.objects.count()

    webhooks.add_webhook(receiver.url, topics=[Topic.COMPLETED], by=admin.member)
    (chat := user.chat(agent)).share(guest := team.add("user"), "take_part")
    chat.say("Hi"), chat.seen_by(guest).say("Hi")
    counts = [count()]
    admin.post(f"members/{guest.name}/erasure/")
    counts.append(count())
    user.request("DELETE", chat.path)
    assert [*counts, count()] == [2, 1, 0]


def test_a_chat_with_news_is_unread_until_it_is_opened(team, user, agent):
    def unread(person=user):
        return {*person.browser.get("/chats/unread/").json()["chats"]}

    answered, asking, confirming, at_work = user.chat(), user.chat(agent), user.chat(), user.chat()
    answered.say("Hi"), asking.say(ASK), confirming.say([["close_account", {}]])
    at_work.say([["refund", {"order": "1"}]])
    assert unread() == {answered.id, asking.id, confirming.id}
    assert 'Unread <span class="count">3</span>' in user.page("/memory/")
    assert 'Unread <span class="count">2</span>' in answered.page()

    answered.share(guest := team.add("user"), "take_part")
    answered.seen_by(guest).say("Hi")
    assert unread(guest) == {answered.id}
    answered.share(guest, None)
    assert "You have read everything" in user.submit("/chats/unread/")
    assert unread() == unread(guest) == set()
