import re

from tests.support.provider import Says


def steppers(chat):
    return re.findall(r"\s(\d+/\d+)\s", chat.page())


def test_an_edited_message_goes_on_a_branch_beside_the_original(chat, user):
    chat.say("One")
    chat.say("Two")
    chat.at(chat.messages()[2], "resend", content="Deux")
    chat.at(chat.messages()[2], "resend", content="Zwei")
    assert chat.contents() == ["One", "You said: One", "Zwei", "You said: Zwei"]
    assert steppers(chat) == ["3/3"]
    user.browser.post(f"/chats/{chat.id}/switch/?branch=2&at=3")
    assert (chat.contents()[2], steppers(chat), chat.contents(branch=1)[2]) == (
        "Deux",
        ["2/3"],
        "Two",
    )


def test_the_first_message_can_be_edited_too(chat):
    chat.say("One")
    chat.at(chat.messages()[0], "resend", content="Un")
    assert (chat.contents(), steppers(chat)) == (["Un", "You said: Un"], ["2/2"])


def test_a_refused_edit_leaves_no_branch_and_a_repeated_one_makes_one(chat, user):
    chat.say("One")
    asked, answer = (f"{chat.path}checkpoints/{m['checkpoint']}/resend/" for m in chat.messages())
    assert user.request("POST", asked, {"content": " "}).status_code == 400
    assert user.request("POST", answer, {"content": "x"}).status_code == 400
    for _ in range(2):
        user.request("POST", asked, {"content": "Un"}, {"Idempotency-Key": "k"})
    assert [branch["number"] for branch in user.all(f"{chat.path}branches/")] == [1, 2]


def test_regenerating_an_answer_keeps_the_results_before_it(user, provider, bank):
    provider.script += [Says(calls=[("a", "pay", {"order": "1"})]), Says("First"), Says("Second")]
    chat = user.chat("modelled")
    chat.say("Pay")
    chat.at(chat.messages()[-1], "regenerate")
    assert (chat.contents()[-2:], len(bank.payments)) == (["Paid 59 for 1.", "Second"], 1)
    assert provider.requests[2]["messages"] == provider.requests[1]["messages"]


def test_no_way_of_going_back_repeats_an_effect_unasked(chat, user, bank):
    chat.say([["pay", {"order": "1"}]])
    asked, calling, *_ = chat.messages()
    chat.at(calling, "regenerate")
    chat.at(asked, "resume")
    chat.at(asked, "resend", content=asked["content"])
    assert (len(user.pending()), len(bank.payments)) == (3, 1)
    assert 'aria-label="Effect: pay"' in user.page(f"/chats/{chat.id}/tree/")


def test_resuming_with_an_edited_state(user):
    chat = user.chat("counter")
    chat.say("50")
    at_41 = chat.messages()[41]
    path = f"/chats/{chat.id}/checkpoints/{at_41['checkpoint']}/"
    assert "must be a JSON object" in user.browser.post(path, {"state": "[]", "key": "k"}).text
    user.browser.post(path, {"state": '{"count": 998, "target": 1000}', "key": "k"})
    user.team.work()
    assert chat.contents()[-3:] == ["41", "999", "1000"]
    assert "state was edited here" in chat.page()


def test_a_checkpoint_shows_its_change_and_exactly_what_the_model_was_sent(user, provider):
    provider.script += [Says(calls=[("a", "note", {"key": "plan", "value": ["Go"]})]), Says("Done")]
    chat = user.chat("modelled")
    chat.say("Plan it")
    _, _, noted, answer = (
        user.get(f"{chat.path}checkpoints/{m['checkpoint']}/") for m in chat.messages()
    )
    assert (noted["changes"], noted["sent"]) == (
        [{"key": "plan", "before": None, "after": ["Go"]}],
        None,
    )
    system, *really_sent = provider.requests[1]["messages"]
    assert answer["sent"]["instructions"] == system["content"]
    assert [m["content"] for m in answer["sent"]["messages"]] == [
        m["content"] or "" for m in really_sent
    ]
    assert "Be brief." in user.page(f"/chats/{chat.id}/checkpoints/{answer['checkpoint']}/")


def test_branches_are_named_and_compared(user):
    chat = user.chat("counter")
    chat.say("3")
    chat.at(chat.messages()[1], "resume", state={"count": 70, "target": 71})
    user.patch(f"{chat.path}branches/2/", name="What if")
    compared = user.get(f"{chat.path}branches/1/against/2/")
    assert (compared["shared"], compared["state"][0]["after"]) == (2, 71)
    page = user.page(f"/chats/{chat.id}/compare/?branch=1&with=2")
    assert re.findall(r'<p dir="auto">(\d+)</p>', page) == ["2", "3", "71"]
    assert "What if" in page
