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
    chats[2].say("I want my money back for 1017")
    assert "Only $0.00 of order 1017 is left" in chats[1].contents()[-1]
    assert "already been paid" in chats[2].contents()[-1]
    with team.scope():
        assert [str(refund.amount) for refund in Refund.objects.all()] == ["34.50"]


@pytest.mark.parametrize(
    ("asked", "levels", "told"),
    [
        ("I'd like to borrow $5,000", [1], "$5,000.00 over 36 months has been paid out"),
        ("Can I borrow 40k over 5 years?", [3, 3], "$40,000.00 over 60 months has been paid out"),
        ("$900,000 for 12 months", [], "the checks did not pass"),
        ("$5,000 for 1 month", [], "months: Input should be greater than or equal to 6"),
    ],
)
def test_a_small_loan_needs_one_reviewer_and_a_large_one_two_seniors(
    user, team, asked, levels, told
):
    chat = user.chat("loans")
    chat.say(asked)
    for level in levels:
        (request,) = user.pending()
        assert (request["level"], request["reviewers"]) == (level, len(levels))
        team.reviewer_of("loans", level).decide(request)
        team.work()
    assert told in chat.contents()[-1]
    with team.scope():
        assert Loan.objects.count() == bool(levels)


SALES = "Region,Amount\nNorth,1200.5\nSüd,300\nNorth,99.5\n=cmd,1\n"


@pytest.mark.parametrize(
    "content",
    [
        SALES.encode(),
        SALES.replace("\n", "\r\n\r\n").encode("utf-16"),
        f"Sales 2026;\n\n{SALES.replace(',', ';').replace('.', ',')}".encode("cp1252"),
        SALES.replace("1200.5", '"$1,200.50"').encode("utf-8-sig"),
        f"```csv\n{SALES}Total,1601\n```".encode(),
    ],
    ids=["plain", "utf-16", "excel in europe", "formatted", "pasted, with a total"],
)
def test_the_analyst_answers_from_a_csv_and_asks_before_exporting(user, team, content):
    chat = user.chat("analyst")
    chat.say("Total amount by region?", artifacts=[chat.upload("sales.csv", content)["id"]])
    assert "| North | 1300 |\n| Süd | 300 |" in chat.contents()[-1]
    assert chat.say("Export it")["status"] == "waiting"
    user.decide(user.pending()[0])
    team.work()
    (file,) = chat.messages()[-2]["artifacts"]
    exported = user.download(f"{chat.path}artifacts/{file['id']}/").decode("utf-8-sig")
    assert exported.split() == ["Region,total", "of", "Amount", "North,1300", "Süd,300", "'=cmd,1"]


def test_the_analyst_does_not_guess_at_an_ambiguous_number(user):
    chat = user.chat("analyst")
    chat.say("Total amount", artifacts=[chat.upload("a.csv", b"Item;Amount\nA;1.234\nB;5")["id"]])
    assert "'1.234' in Amount can be read two ways" in chat.contents()[-1]
    chat.say("It is a comma")
    assert "| 1239 |" in chat.contents()[-1]


def test_the_analyst_looks_at_its_record_before_an_export(user, team):
    user.chat("analyst").say("I prefer JSON")
    chat = user.chat("analyst")
    chat.say("Total amount", artifacts=[chat.upload("a.csv", b"Item,Amount\nA,1\nB,5")["id"]])
    chat.say("Export it")
    user.decide(user.pending()[0])
    team.work()
    assert chat.messages()[-2]["artifacts"][0]["name"] == "summary.json"
    chat.say("Export it again")
    assert chat.contents()[-1] == (
        "You prefer JSON. These figures are from the last hour. Your last export was executed. "
        "1 have worked and 0 failed. Shall I export this table as JSON?"
    )


def test_a_week_later_the_assistant_answers_in_spanish_and_knows_zurich(user, travel):
    first = user.chat("assistant")
    for said in ("I live in Bern", "Please answer in Spanish", "I moved from Bern to Zurich"):
        first.say(said)
    travel(days=7)
    (later := user.chat("assistant")).say("Where do I live?")
    assert later.contents()[-1] == "Vives en Zurich."
    assert "The user lives in Zurich." in user.page(f"/chats/{later.id}/")
    (home,) = [one for one in user.all("memories/") if one["key"] == "home_city"]
    user.browser.post(f"/memory/{home['id']}/", {"text": "The user lives in Basel."})
    later.say("Where do I live?")
    assert later.contents()[-1] == "Vives en Basel."
