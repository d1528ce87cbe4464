"""An act that ends people's work first says how much, and a form loses nothing without a word."""

import re

import pytest

from agentstate.accounts import passwords

REFUND = [["refund", {"order": "1"}]]
RUN_AND_REQUEST = "1 unfinished run, of 1 person, 1 open approval request, of 1 person"
AGENT = "/settings/agents/scripted/"


def test_opening_an_agent_only_to_some_says_what_it_would_end(team, chat, user, admin, reviewer):
    chat.say(REFUND)
    schedule = user.post("schedules/", agent="scripted", content="Hi", cron="0 0 1 1 *")
    names = f"{admin.name}, {reviewer.name},"

    asked = admin.submit(AGENT, holder=names)

    assert ("1 open approval request" in asked, "1 schedule" in asked) == (True, True)
    assert (len(user.pending()), admin.get("agents/scripted/access/")["holders"]) == (1, None)
    assert user.get(f"schedules/{schedule['id']}/")["status"] == "active"
    admin.confirm(AGENT, holder=names)
    assert (user.pending(), len(admin.get("agents/scripted/access/")["holders"])) == ([], 2)


def test_it_takes_several_names_at_once_and_asks_nothing_if_nothing_ends(chat, user, admin):
    chat.say(REFUND)

    assert "no member or group called nobody" in admin.submit(AGENT, holder=f"{user.name}, nobody")
    assert "Saved." in admin.submit(AGENT, holder=f"{admin.name}, {user.name}")
    assert len(user.pending()) == 1


def test_it_asks_again_if_more_is_at_stake_by_then(user, admin):
    user.chat().say(REFUND), user.chat().say(REFUND)

    asked = admin.submit(AGENT, holder=admin.name, confirmed=RUN_AND_REQUEST)

    assert ("2 unfinished runs" in asked, len(user.pending())) == (True, 2)


ACTS = {
    "cancel": lambda run, user: (f"/runs/{run['id']}/control/", {"do": "cancel"}),
    "cancel ticked": lambda run, user: ("/runs/control/", {"do": "cancel", "run": run["id"]}),
    "remove": lambda run, user: (f"/settings/members/{user.member.pk}/remove/", {}),
    "block": lambda run, user: (
        "/settings/rules/",
        {"tool": "refund", "level": 1, "reviewers": 1, "blocked": "on"},
    ),
}


@pytest.mark.parametrize("act", ACTS)
def test_so_do_its_neighbours(chat, user, admin, act):
    path, fields = ACTS[act](chat.say(REFUND), user)

    assert "1 open approval request" in admin.submit(path, **fields)
    assert len(admin.pending()) == 1
    admin.confirm(path, **fields)
    assert admin.pending() == []


def test_removing_a_rule_asks(admin):
    page = admin.submit("/settings/rules/", tool="pay", level=1, reviewers=1)

    assert re.search(r'/remove/"\s+data-confirm="Remove the rule\? pay', page)


def link_in(page):
    return re.search(r"/password/(\d+-[\w-]+)/", page)[1]


@pytest.mark.parametrize("first", ["", "typo@example.com"])
def test_saving_an_invited_members_email_leaves_their_link_alive(team, admin, first):
    name = f"new-{team.organisation.pk}"
    token = link_in(admin.submit("/settings/members/new/", name=name, role="user", email=first))
    path = f"/settings/members/{token.partition('-')[0]}/"

    admin.submit(path, role="user", email="right@example.com")

    assert passwords.member_with(token).username == name


def test_but_one_that_was_mailed_to_another_address_is_replaced(team, admin, mail_server):
    mail_server.start()
    invited = {"name": f"new-{team.organisation.pk}", "role": "user", "email": "typo@example.com"}
    token = link_in(admin.submit("/settings/members/new/", **invited))

    page = admin.submit(
        f"/settings/members/{token.partition('-')[0]}/", role="user", email="right@example.com"
    )

    assert ("no longer works" in page, "sent to right@example.com" in page) == (True, True)
    assert (passwords.member_with(token), bool(passwords.member_with(link_in(page)))) == (
        None,
        True,
    )


def test_a_webhook_is_added_once_and_only_with_a_topic(team, admin, receiver):
    slack = {"url": receiver.url, "kind": "slack"}

    assert "Tick at least one" in admin.submit("/settings/notifications/", **slack)
    pages = [admin.submit("/settings/notifications/", **slack, topics="run.failed") for _ in "12"]

    assert ["in the list already" in page for page in pages] == [False, True]
    with team.scope():
        assert [webhook.topics for webhook in team.organisation.webhooks.all()] == [["run.failed"]]


def test_a_dry_runs_rows_differ_and_show_nothing_that_was_said(user, admin, travel):
    chats = [user.chat(), user.chat()]
    chats[0].say("A walrus")
    travel(days=3)

    page = admin.submit("/settings/retention/", delete_after=1, ephemeral_for=1, quotes_for=9)

    assert [f"<code>{chat.id[:8]}</code>" in page for chat in chats] == [True, True]
    assert "walrus" not in page


def test_a_decision_after_the_sign_in_has_ended_says_so_and_keeps_the_comment(user, reviewer):
    path = f"/approvals/{user.file()['id']}/"
    reviewer.browser.cookies.clear()

    page = reviewer.submit(path, decision="reject", comment="It was paid <twice>")

    assert ("nothing was saved or decided" in page, "paid &lt;twice&gt;" in page) == (True, True)
    assert (f'href="{path}"' in page, len(user.pending())) == (True, 1)
