import json
import re

from agentstate import Agent
from tests.support import doors
from tests.support.doors import approved, at, do, undo


def previewed(page):
    return re.search(r'name="calls" value="(.*?)"', page)[1]


def test_editing_lists_later_actions_and_undoes_the_chosen_before_the_agent_goes_on(
    team, user, chat, done
):
    do(chat, at("open_door", "before"))
    chosen = do(chat, at("open_door", "kept"), at("shout"), at("open_door"))
    message = [m for m in chat.messages() if m["role"] == "user"][1]
    path = f"/chats/{chat.id}/checkpoints/{message['checkpoint']}/edit/"
    form = user.page(path)
    assert (form.count('name="call"'), "Its tool has no undo." in form) == (2, True)
    assert "before" not in form

    user.submit(path, content=json.dumps([at("open_door")]), call=chosen)
    team.work()
    assert done()[4:] == ["close a", "open a"]  # In this order, and with no question of a repeat.


def test_only_that_chats_calls_can_be_undone_with_an_edit(user, chat, done):
    do(chat, at("shout"))
    elsewhere = do(user.chat("porter"), at("open_door"))
    path = f"{chat.path}checkpoints/{chat.messages()[0]['checkpoint']}/resend/"
    assert user.request("POST", path, {"content": "Hi", "undo": [elsewhere]}).status_code == 400
    assert len(chat.branches()) == 1


def test_a_branch_offers_to_undo_what_it_leaves_and_every_branch_shows_it(team, user, chat, done):
    chat.say("Hello")
    do(chat, at("open_door"), at("open_door", "b"))
    chat.fork(chat.messages()[1])
    (offer,) = re.findall(r'class="button" href="(/undos/new/.*?)"', chat.page())
    user.submit("/undos/new/", calls=previewed(user.page(offer.replace("&amp;", "&"))))
    team.work()
    assert done()[2:] == ["close b", "close a"]
    for branch in (1, 2):
        assert user.page(f"/chats/{chat.id}/?branch={branch}").count(">Undone<") == 2


def test_every_page_shows_it_as_undone(team, user, admin, reviewer, chat):
    undo(user, call := approved(chat, reviewer, at("grant")))
    chat.share(reader := team.add("user"), "read")
    (request,) = user.all("approvals/")
    (event,) = admin.all("audit/?action=tool.called&tool=grant")
    for person, path in [
        (reader, f"/chats/{chat.id}/"),
        (user, f"/chats/{chat.id}/tree/"),
        (user, f"/runs/{request['run']}/"),
        (user, f"/undos/{call}/"),
        (reviewer, f"/approvals/{request['id']}/"),
        (reviewer, "/approvals/?tab=closed"),
        (admin, "/audit/?tool=grant"),
        (team.add("auditor"), f"/audit/{event['id']}/"),
    ]:
        assert re.search(r">\s*Undone\b", person.page(path)), path


def test_an_admin_undoes_all_that_one_version_did(team, user, admin, load, done):
    do(user.chat("porter"), at("open_door", "sound"))
    load(Agent("porter", step=doors.follow_script, tools=doors.TOOLS, version="4"))
    do(user.chat("porter"), at("open_door"), at("shout"))
    do(team.add("user").chat("porter"), at("lend", "b"))
    do(gone := user.chat("porter"), at("open_door", "gone"))
    user.request("DELETE", gone.path)

    path = "/audit/undo/?agent=porter&version=4"
    assert user.browser.get(path).status_code == 403
    page = admin.page(path)
    for words in ("2 actions would be undone", "1 would not be", "1 call is left out"):
        assert words in page
    assert len(done()) == 5

    do(user.chat("porter"), at("open_door", "unseen"))
    admin.submit("/undos/new/", calls=previewed(page))
    assert "Nothing more was started" in admin.submit("/undos/new/", calls=previewed(page))
    team.work()
    assert done()[6:] == ["revoke b", "close a"]


def test_an_admin_stops_the_rest_of_a_batch(team, user, admin, chat, later, done):
    do(chat, at("lend"), at("open_door", "b"), at("open_door", "c"))
    page = admin.submit("/undos/new/", calls=" ".join(call["id"] for call in chat.calls()))
    (stop,) = re.findall(r'action="(/undos/batches/.*?)"', page)
    team.start_undos()
    assert user.browser.post(stop).status_code == 403
    assert "2 had not begun" in admin.submit(stop)
    team.work()
    assert done()[3:] == ["close c"]
    later(days=8)
    assert done()[4:] == ["revoke a"]
    assert len(user.all("conversations/?archived=true")) == 0  # Undos do not fill their lists.


def test_in_a_batch_a_wait_for_review_holds_up_only_its_own_chat(team, user, admin, reviewer, done):
    calls = [do(user.chat("porter"), at("open_door", "other"))]
    chat = user.chat("porter")
    calls += [do(chat, at("open_door")), approved(chat, user, at("lock"))]
    admin.submit("/undos/new/", calls=" ".join(calls))
    team.work()
    assert done()[3:] == ["close other"]
    reviewer.decide(user.pending()[0])
    team.work()
    assert done()[4:] == ["unlock a", "close a"]
