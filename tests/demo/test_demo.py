import pytest

from agentstate.demo.models import Loan, Refund


@pytest.mark.parametrize("on_a_branch", [False, True])
def test_in_a_shared_chat_support_speaks_of_each_persons_own_order(
    user, reviewer, team, on_a_branch
):
    (chat := user.chat("support")).share(guest := team.add("user"), "take_part")
    chat.say("Where is order 1042?")
    chat.seen_by(guest).say("Refund order 1042")
    reviewer.decide(reviewer.pending()[0])
    team.work()
    chat.seen_by(guest).say("Refund it")
    assert "already been paid" in chat.contents()[-1]
    if on_a_branch:
        chat.fork(chat.messages()[3])
    assert chat.say("Refund order 1042")["status"] == "waiting"
    assert "asking for a refund of $59.00" in chat.contents()[-1]


def test_an_order_is_refunded_only_once_even_from_another_chat(user, reviewer, team):
    chats = [user.chat("support") for _ in range(3)]
    for chat in chats[:2]:
        chat.say("Refund order 1017")
    for request in reviewer.pending():
        reviewer.decide(request)
    team.work()
    chats[2].say("Please refund order 1017")
    assert "Only $0.00 of order 1017 is left" in chats[1].contents()[-1]
    assert "already been paid" in chats[2].contents()[-1]
    with team.scope():
        assert [str(refund.amount) for refund in Refund.objects.all()] == ["34.50"]


@pytest.mark.parametrize(
    ("asked", "levels", "told"),
    [
        (["5000", "36"], [1], "$5,000.00 over 36 months has been paid out"),
        (["40000", "60"], [3, 3], "$40,000.00 over 60 months has been paid out"),
        (["900000", "12"], [], "the checks did not pass"),
        (["5,000 or so"], [], "done nothing"),
        (["5000", "1"], [], "months: Input should be greater than or equal to 6"),
    ],
)
def test_a_small_loan_needs_one_reviewer_and_a_large_one_two_seniors(
    user, team, asked, levels, told
):
    chat = user.chat("loans")
    for words in ["I'd like a loan", *asked]:
        chat.say(words)
    for level in levels:
        (request,) = user.pending()
        assert (request["level"], request["reviewers"]) == (level, len(levels))
        team.reviewer_of("loans", level).decide(request)
        team.work()
    assert told in chat.contents()[-1]
    with team.scope():
        assert Loan.objects.count() == bool(levels)


@pytest.mark.parametrize(
    ("agent", "words"),
    [
        ("support", "Do not refund order 1017"),
        ("support", "Refund order 1017 only if it is lost"),
        ("support", "Refund it"),
        ("loans", "I already owe 5,000 and want no loan"),
        ("ruled-migrator", "Don't migrate anything yet"),
        ("assistant", "I live in Bern no longer"),
    ],
)
def test_rules_act_on_no_message_that_they_do_not_know_whole(user, agent, words):
    (chat := user.chat(agent)).say(words)

    assert chat.calls() == []


@pytest.mark.parametrize("words", ["No, my dog is called Rex", "Remember that my dog is Rex"])
def test_the_assistant_says_that_it_cannot_correct_a_fact_and_links_to_memory(user, words):
    (chat := user.chat("assistant")).say("Remember that my dog is Max")

    chat.say(words)

    assert "cannot correct" in chat.contents()[-1]
    assert '/memory/" target' in chat.page()


def test_a_week_later_the_assistant_answers_in_spanish_and_knows_zurich(user, travel):
    first = user.chat("assistant")
    for said in ("I live in Bern", "Please answer in Spanish", "I moved from Bern to Zurich"):
        first.say(said)
    travel(days=7)
    (later := user.chat("assistant")).say("Where do I live?")
    assert later.contents()[-1] == "Vives en Zurich."
    assert "The user lives in Zurich." in user.page(f"/chats/{later.id}/")
    (home,) = [memory for memory in user.all("memories/") if memory["key"] == "home_city"]
    user.browser.post(f"/memory/{home['id']}/", {"text": "The user lives in Basel."})
    later.say("Where do I live?")
    assert later.contents()[-1] == "Vives en Basel."
