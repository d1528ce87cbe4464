"""An agent is closed on every way in."""

import pytest

from agentstate import Agent, ask_user
from agentstate.accounts import groups, members
from tests.support.agents import follow_script, scripted
from tests.support.people import Team, deliver

REFUND = [["refund", {"order": "1"}]]


@pytest.fixture
def close(admin):
    return lambda *holders, agent="scripted": admin.put(f"agents/{agent}/access/", holders=holders)


def names(person):
    return {agent["name"] for agent in person.all("agents/")}


def test_it_is_open_to_its_holders_alone_until_it_is_opened_again(team, user, admin, close):
    in_group, named = team.add("user"), team.add("user")
    team.group("Finance", in_group)
    assert admin.get("agents/scripted/access/") == {"holders": None}
    held = close("Finance (group)", named.name, named.name)
    assert held == {"holders": ["Finance (group)", named.name]}

    people = [in_group, named, user, admin, Team().add("user")]
    assert ["scripted" in names(person) for person in people] == [True, True, False, False, True]
    assert in_group.chat().say("Hi")["status"] == "completed"
    assert admin.put("agents/scripted/access/", holders=None) == {"holders": None}
    assert user.chat().say("Hi")["status"] == "completed"


def test_every_way_in_refuses(user, close):
    (chat := user.chat()).say("Hi")
    asked, answer = (
        f"{chat.path}checkpoints/{message['checkpoint']}/" for message in chat.messages()
    )
    other, hook = user.chat("counter"), user.post("hooks/", agent="scripted")
    schedule = user.post("schedules/", agent="scripted", content="Hi", cron="@yearly")
    close()
    refused = {
        "conversations/": {"agent": "scripted"},
        f"{chat.path}messages/": {"content": "Hi"},
        f"{other.path}messages/": {"content": "Hi", "agent": "scripted"},
        f"{chat.path}events/": {"name": "paid"},
        f"{asked}resend/": {"content": "Hi"},
        f"{asked}resume/": {},
        f"{answer}regenerate/": {},
        "schedules/": {"agent": "scripted", "content": "Hi", "cron": "@daily"},
        f"schedules/{schedule['id']}/run/": {},
        f"schedules/{schedule['id']}/resume/": {},
        "hooks/": {"agent": "scripted"},
    }
    statuses = {
        path: user.request("POST", path, body).status_code for path, body in refused.items()
    }
    assert statuses == dict.fromkeys(refused, 403)
    assert deliver(hook, {}).status_code == 403
    assert (
        user.request("POST", "/v1/responses", {"model": "scripted", "input": "Hi"}).status_code
        == 404
    )
    assert "not open to" in user.submit("/chats/new/", agent="scripted", content="Hi")
    assert (len(user.all("runs/")), len(user.all(f"{chat.path}branches/"))) == (1, 1)


def test_it_is_listed_nowhere_and_its_chats_can_still_be_read(user, close):
    (chat := user.chat()).say("Hello there")
    close()
    lists = [
        str(user.get("/v1/models")),
        user.request("POST", "conversations/", {"agent": "x"}).text,
    ]
    lists += map(user.page, ["/chats/new/", "/automations/schedules/", "/automations/hooks/"])
    assert [("counter" in listing, "scripted" in listing) for listing in lists] == [
        (True, False)
    ] * 5
    page = chat.page()
    assert ("You said: Hello there" in page, 'id="composer"' in page) == (True, False)


def test_a_guest_needs_the_right_too(team, user, close, load):
    agent = load(Agent("asking", step=follow_script, tools=[ask_user]))
    close(user.name, agent=agent)
    (chat := user.chat(agent)).share(guest := team.add("user"), "take_part")
    run = chat.say([["ask_user", {"question": "Pay?"}]])
    for body in ({"content": "Yes"}, {"content": "Yes", "agent": "counter"}):
        assert guest.request("POST", f"{chat.path}messages/", body).status_code == 403
    assert chat.run(run)["question"] == "Pay?"
    user.post(f"runs/{run['id']}/stop/")
    assert guest.request("POST", f"runs/{run['id']}/retry/").status_code == 403


@pytest.mark.parametrize("how", ["closed", "left the group", "group deleted"])
def test_losing_it_stops_runs_queued_messages_and_schedules(team, user, admin, close, bank, how):
    group = team.group("Finance", user)
    close("Finance")
    waiting = (chat := user.chat()).say(REFUND)
    queued = chat.send([["pay", {"order": "2"}]])
    schedule = user.post("schedules/", agent="scripted", content="Hi", cron="@yearly")
    with team.scope():
        if how == "left the group":
            members.change_member(user.member, by=admin.member, role="user", email="", groups=[])
        elif how == "group deleted":
            groups.delete(group, by=admin.member)
    if how == "closed":
        close(admin.name)
    team.work()

    ended = {(run["status"], run["detail"]) for run in map(chat.run, [waiting, queued])}
    assert ended == {("cancelled", "Stopped: its sender can no longer use this agent.")}
    assert (admin.pending(), bank.payments, "scripted" in names(user)) == ([], [], False)
    assert user.get(f"schedules/{schedule['id']}/")["status"] == "ended"
    assert admin.request("POST", f"runs/{waiting['id']}/retry/").status_code == 409


def test_a_sub_agent_that_is_closed_to_someone_does_not_work_for_them(user, close):
    waiting = (earlier := user.chat("delegating")).say(
        [["scripted", {"task": '[["refund", {"order": "1"}]]'}]]
    )
    close()
    user.team.work()
    assert (earlier.run(waiting)["status"], earlier.results()[0][0]) == ("completed", "cancelled")
    (chat := user.chat("delegating")).say([["scripted", {"task": "Hi"}]])
    assert chat.results() == [
        ("failed", f"Not run. The agent scripted is not open to {user.name}.")
    ]


def test_code_keeps_it_to_named_organisations(team, user, admin, load):
    def deploy(*organisations):
        return load(Agent("ours", step=scripted.step, organisations=organisations))

    agent, stranger = deploy(team.organisation.name), Team().add("admin")
    assert (agent in names(user), agent in names(stranger)) == (True, False)
    assert "no agent called" in stranger.request("POST", "conversations/", {"agent": agent}).text
    assert stranger.request("PUT", f"agents/{agent}/access/", {"holders": None}).status_code == 404

    run = (chat := user.chat(agent)).send("Hi")
    deploy("another")
    team.work()
    assert chat.run(run)["status"] == "cancelled"


def test_only_an_admin_sets_it_and_only_for_their_own_people(user, admin):
    def put(person, *holders):
        return person.request("PUT", "agents/scripted/access/", {"holders": holders}).status_code

    stranger = Team().add("user")
    assert [put(user, user.name), put(admin, stranger.name), put(admin, "nobody")] == [
        403,
        400,
        400,
    ]
    assert admin.get("agents/scripted/access/") == {"holders": None}


def test_the_page_adds_removes_and_opens(user, admin):
    path = "/settings/agents/scripted/"
    assert "Everyone in the organisation" in admin.submit(path, holder=user.name, remove="")
    admin.submit(path, holder=user.name)
    assert f"Open to {user.name}" in admin.page("/settings/agents/")
    assert "Nobody may use it" in admin.submit(path, holder=user.name, remove="")
    assert "scripted" not in names(user)
    admin.submit(f"{path}open/")
    assert ("scripted" in names(user), len(admin.all("audit/?action=agent.access_set"))) == (
        True,
        3,
    )
