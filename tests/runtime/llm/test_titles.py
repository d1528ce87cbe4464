import pytest

from tests.support.people import Chat
from tests.support.provider import Fails, Says


def begin(person, agent="modelled", **more):
    form = {"agent": agent, "content": "How do I steep sencha?", **more}
    return Chat(person, person.browser.post("/chats/new/", form).url.split("/")[2])


def title_of(chat):
    chat.person.team.work()
    return chat.person.get(chat.path)["title"]


@pytest.mark.parametrize("said", ["Steeping sencha", '**Title:** "Steeping sencha."\nEnjoy!'])
def test_a_model_names_a_chat_once_from_its_first_exchange(user, provider, said):
    provider.script.append(Says("At 70 degrees."))
    provider.titles.append(Says(said))
    chat = begin(user)
    assert title_of(chat) == "Steeping sencha"
    chat.say("Thanks")
    (request,) = provider.title_requests
    assert (
        request["messages"][1]["content"]
        == "user: How do I steep sencha?\n\nassistant: At 70 degrees."
    )
    assert len(user.all("conversations/?q=steeping")) == 1


def test_a_failure_keeps_the_first_words_until_the_next_run(user, provider):
    provider.titles += [Fails(500), Says("Sencha")]
    chat = begin(user)
    assert title_of(chat) == "How do I steep sencha?"
    assert (chat.say("And?")["status"], title_of(chat)) == ("completed", "Sencha")


def test_a_title_chosen_while_the_agent_works_stays(user, provider, hooks):
    chat = begin(user, "scripted")
    hooks["step"] = lambda turn: user.patch(chat.path, title="Mine")
    assert (title_of(chat), len(provider.title_requests)) == ("Mine", 1)


def test_a_change_of_nothing_keeps_the_title(user, provider):
    chat = begin(user)
    assert title_of(chat) == user.patch(chat.path)["title"] == "A chat"


def test_no_model_is_asked_for_a_programs_chat_or_a_private_one_that_has_no_model(user, provider):
    user.chat("modelled").say("Hello")
    assert (title_of(begin(user, "scripted", private="on")), provider.title_requests) == (
        "How do I steep sencha?",
        [],
    )
