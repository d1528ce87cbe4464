"""An admin reads a chat that was not handed over only with a reason, which its owner sees."""

import io
import zipfile

import pytest

from agentstate import Agent
from tests.support.rehearsing import rate

WORDS = "My salary is a secret"


@pytest.fixture
def private(user):
    (chat := user.chat(private=True)).say(WORDS)
    return chat


def ways_in(chat):
    first, file = chat.messages()[0]["checkpoint"], chat.upload("a.txt", WORDS.encode())["id"]
    pages = ["", "earlier/2/", "task/", "tree/", "compare/?with=1", "export.md", "export.json"]
    pages += [f"checkpoints/{first}/", f"checkpoints/{first}/show/", f"artifacts/{file}/"]
    return [f"/chats/{chat.id}/{page}" for page in [*pages, "versions/1/"]]


def test_every_way_in_asks_for_a_reason_and_shows_nothing(private, admin):
    for path in ways_in(private):
        response = admin.browser.get(path, follow=True)
        assert ("Why do you need to read it?" in response.text, "salary" in response.text) == (
            True,
            False,
        ), path
        assert admin.browser.get(path, headers={"HX-Request": "true"}).status_code == 403


def test_a_reason_opens_it_to_that_admin_for_an_hour(team, private, admin, travel):
    path = f"/chats/{private.id}/"
    assert "salary" not in admin.submit(f"{path}reason/", reason="  ")

    assert WORDS in admin.submit(f"{path}reason/", reason="Ticket 7")

    assert "salary" not in team.add("admin").page(path)
    travel(minutes=61)
    assert "salary" not in admin.page(path)


def test_its_owner_sees_who_read_it_and_why(private, user, admin):
    for _ in range(2):  # A double click.
        admin.submit(f"/chats/{private.id}/reason/", reason="Ticket <7>")

    assert user.browser.get("/chats/unread/").json() == {"chats": [private.id]}
    for page in (private.page(), user.page("/imports/")):
        assert (page.count(f"{admin.name} read this chat"), "Ticket &lt;7&gt;" in page) == (1, True)
    download = zipfile.ZipFile(io.BytesIO(user.download("members/me/data/")))
    assert b"Ticket <7>" in download.read("account.json")
    assert len(admin.all("audit/?action=conversation.reason_given")) == 1
    assert user.request("DELETE", private.path).status_code == 204


def test_a_chat_that_is_handed_over_needs_none_until_it_is_taken_back(chat, user, admin):
    chat.say(WORDS)
    rate(chat, hand_over=True)
    assert WORDS in admin.page(f"/chats/{chat.id}/")

    user.submit(f"/chats/{chat.id}/take-back/")

    assert "salary" not in admin.page(f"/chats/{chat.id}/")


def test_admins_keep_the_audit_and_the_timeline_of_tool_calls(chat, admin):
    chat.say(WORDS)
    run = chat.say([["echo", {"value": "a walrus"}]])

    for path in ("/audit/", f"/runs/{run['id']}/"):
        assert ("walrus" in admin.page(path), "salary" in admin.page(path)) == (True, False)


def test_a_request_shows_its_chat_to_its_reviewers_but_not_to_any_admin(team, chat, user, admin):
    chat.say(WORDS)
    chat.say([["wire", {"amount": 500}]])
    path = f"/approvals/{user.pending()[0]['id']}/"

    assert ("salary" in admin.page(path), "give a reason" in admin.page(path)) == (False, True)
    assert WORDS in team.reviewer_of("wires").page(path)


def test_the_list_of_runs_has_no_message_or_result_of_anyone_elses(user, admin, load):
    chat = user.chat(load(Agent("typed", step=lambda turn: {"a": "b"}, output=dict[str, str])))
    assert chat.say("Hello")["output"] == {"a": "b"}
    chat.send("First"), chat.send(WORDS)

    assert WORDS in [run["input"] for run in user.all("runs/")]
    assert {(run["input"], run["output"]) for run in admin.all("runs/")} == {(None, None)}


def test_a_service_key_that_reads_as_a_member_is_shown_to_them(team, private, user):
    assert "read this chat" not in private.page()

    acting = {"Agentstate-User": user.name}
    assert team.service.request("GET", f"{private.path}messages/", None, acting).status_code == 200

    assert f"{team.service.name} read this chat" in private.page()


def test_the_new_chat_page_says_so(user):
    assert "an admin must tell you why" in user.page("/")
