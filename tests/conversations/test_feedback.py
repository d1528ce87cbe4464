import pytest

from agentstate.conversations import feedback
from tests.support.rehearsing import candidate, rate

FEEDBACK = "/rehearsals/feedback/"


@pytest.fixture
def on_the_page(chat):
    chat.say("Hello")
    path = f"/chats/{chat.id}/checkpoints/{chat.messages()[-1]['checkpoint']}/rate/"
    return lambda **fields: chat.person.browser.post(path, fields).text


def counted(admin):
    with admin.team.scope():
        rows = feedback.by_version(by=admin.member)
    return [(row["agent"], row["agent_version"], row["up"], row["down"]) for row in rows]


def test_an_admin_sees_it_by_agent_and_version(team, user, admin, chat, load):
    chat.say("One")
    rate(chat, "down"), rate(chat, "up", comment="<b>Better</b> after all")
    load(candidate())
    chat.say("Two")
    rate(chat, "down", comment="Worse")
    (theirs := team.customer().chat()).say("Three")
    assert rate(theirs, hand_over=True).json() == {
        "rating": "down",
        "comment": "",
        "hand_over": True,
    }

    assert counted(admin) == [("scripted", "8", 0, 2), ("scripted", "7", 1, 0)]
    page = admin.page(f"{FEEDBACK}?agent=scripted&agent_version=7")
    assert ["&lt;b&gt;Better" in page, "Worse" in page, chat.id in page] == [True, False, False]
    assert theirs.id in admin.page(FEEDBACK)


def test_only_the_owner_hands_a_chat_over_and_never_a_private_one(team, user, admin, chat):
    chat.say("Hello")
    (
        chat.share(guest := team.add("user"), "take_part"),
        chat.share(reader := team.add("user"), "read"),
    )
    (private := user.chat(private=True)).say("Hello")
    refused = [chat.seen_by(guest), chat.seen_by(reader), private]
    assert [rate(person, hand_over=True).status_code for person in refused] == [403, 403, 400]
    assert counted(admin) == []
    assert [rate(person).status_code for person in refused] == [200, 403, 200]


def test_bad_input_is_refused(user, chat):
    chat.say("Hello")
    asked = f"{chat.path}checkpoints/{chat.messages()[0]['checkpoint']}/feedback/"
    assert "Only a reply" in user.request("PUT", asked, {"rating": "up"}).text
    assert rate(chat, "meh").status_code == rate(chat, comment="x" * 5001).status_code == 400
    assert rate(chat, comment="A\0 \ud83d").json()["comment"] == "A\0 \ud83d"


def test_a_thumb_counts_at_once_keeps_its_comment_and_can_be_taken_back(admin, chat, on_the_page):
    assert "What went wrong?" in on_the_page(rating="down")
    assert "Thank you" in on_the_page(rating="down", comment="Too curt")
    assert "Too curt" in on_the_page(rating="up")
    assert (counted(admin), 'aria-pressed="true"' in chat.page()) == (
        [("scripted", "7", 1, 0)],
        True,
    )
    on_the_page(rating="")
    assert (counted(admin), 'aria-pressed="true"' in chat.page()) == ([], False)


def test_a_stale_form_does_not_hand_over_what_was_taken_back(user, admin, chat, on_the_page):
    on_the_page(rating="down", comment="", hand_over="on", was_handed_over="False")
    assert "Take it back" in chat.page()
    user.submit(f"/chats/{chat.id}/take-back/")
    on_the_page(rating="down", comment="More", hand_over="on", was_handed_over="True")
    assert "Take it back" not in chat.page()
    changes = [
        event["action"]
        for event in admin.all("audit/")
        if "_over" in event["action"] or "back" in event["action"]
    ]
    assert sorted(changes) == ["conversation.handed_over", "conversation.taken_back"]
