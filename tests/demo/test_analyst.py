"""With no model, the analyst asks with buttons, and reads no question."""

import pytest

SHOP = """Order ID,Item,Year,Amount
101,All-purpose flour,2020,1
102,Sugar,2021,20
103,Sugar,2022,300
104,Salt,2024,4000
"""
NOTHING = ["All rows", "All rows"]
SALES = "Region,Amount\nNorth,1200.5\nSüd,300\nNorth,99.5\n=cmd,1\n"


def ask(user, content, *answers, words=""):
    content = content.encode() if isinstance(content, str) else content
    chat = user.chat("analyst")
    run = chat.say(words, artifacts=[chat.upload("a.csv", content)["id"]])
    for answer in answers:
        assert run["question"], chat.contents()[-1]
        run = chat.say(answer)
    return chat, run


def figures(chat):
    lines = chat.contents()[-1].splitlines()
    return dict([line.strip("| ").split(" | ") for line in lines if line.startswith("|")][2:])


@pytest.mark.parametrize("words", ["total amount from 2021 to 2024", "count of Order ID"])
def test_it_answers_no_question_but_offers_buttons(user, words):
    _, run = ask(user, SHOP, words=words)

    assert (run["status"], run["choices"][:2]) == ("waiting", ["Count", "Total"])


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        (["Total", "Amount", "All rows", "Year", "2021", "2024", "No"], {"all": "4320"}),
        (["Count", *NOTHING, "No"], {"all": "4"}),
        (["Total", "Amount", *NOTHING, "No"], {"all": "4321"}),
        (["average", "Amount", "Item", "Item", "Sugar", "No"], {"Sugar": "160"}),
    ],
)
def test_it_measures_what_was_chosen(user, answers, expected):
    assert figures(ask(user, SHOP, *answers)[0]) == expected


@pytest.mark.parametrize("label", ["Total", "Gesamt", ""])
@pytest.mark.parametrize(("answer", "total"), [("Yes", "3"), ("No", "6")])
def test_it_asks_whether_a_row_is_a_total(user, label, answer, total):
    chat, _ = ask(user, f"Item,Amount\nA,1\nB,2\n{label},3", "Total", "Amount", *NOTHING, answer)

    assert figures(chat) == {"all": total}


@pytest.mark.parametrize(("mark", "total"), [(0, "6.234"), (1, "1239")])
def test_it_asks_how_to_read_an_ambiguous_number(user, mark, total):
    chat, run = ask(user, "Item;Amount\nA;1.234\nB;5", "Total", "Amount", *NOTHING)

    chat.say(run["choices"][mark])

    assert figures(chat) == {"all": total}


@pytest.mark.parametrize(
    ("cell", "told"),
    [("€5", "mixes currencies"), ("5 or so", "is not a number"), ("10²", "is not a number")],
)
def test_it_says_what_it_cannot_add(user, cell, told):
    chat, _ = ask(user, f"Item,Price\nA,$5\nB,{cell}\n", "Total", "Price", *NOTHING)

    assert told in chat.contents()[-1]


def test_it_reads_wide_digits_and_a_minus_sign_and_splits_no_cell_at_a_wide_comma(user):
    content = "Item,Amount\n茶\uff0c米,\uff11\uff12\n盐,\u22122\n"
    chat, _ = ask(user, content, "Total", "Amount", "Item", "All rows")

    assert figures(chat) == {"茶\uff0c米": "12", "盐": "-2"}


def test_an_answer_that_was_not_offered_stops_it(user):
    chat, run = ask(user, SHOP, "The total of the last three years")

    assert (run["status"], "done nothing" in chat.contents()[-1]) == ("completed", True)


@pytest.mark.parametrize(
    ("content", "more"),
    [
        (SALES.encode(), []),
        (SALES.replace("\n", "\r\n\r\n").encode("utf-16"), []),
        (
            f"Sales 2026;\n\n{SALES.replace(',', ';').replace('.', ',')}".encode("cp1252"),
            ["A comma, as in 1.234,50"],
        ),
        (SALES.replace("1200.5", '"$1,200.50"').encode("utf-8-sig"), ["A point, as in 1,234.50"]),
        (f"```csv\n{SALES}Total,1601\n```".encode(), ["Yes"]),
    ],
    ids=["plain", "utf-16", "excel in europe", "formatted", "pasted, with a total"],
)
def test_it_reads_a_csv_as_it_was_saved_and_asks_before_exporting(user, team, content, more):
    chat, _ = ask(user, content, "Total", "Amount", "Region", "All rows", *more)
    assert figures(chat) == {"North": "1300", "Süd": "300", "=cmd": "1"}

    assert chat.say("Export it")["status"] == "waiting"
    user.decide(user.pending()[0])
    team.work()

    (file,) = chat.messages()[-2]["artifacts"]
    exported = user.download(f"{chat.path}artifacts/{file['id']}/").decode("utf-8-sig")
    assert exported.split() == ["Region,total", "of", "Amount", "North,1300", "Süd,300", "'=cmd,1"]


def test_it_never_exports_the_table_of_an_earlier_file(user):
    chat, _ = ask(user, SALES, "Count", *NOTHING)
    chat.say("", artifacts=[chat.upload("b.csv", b"Not a table")["id"]])

    assert (chat.say("Export it")["status"], user.pending()) == ("completed", [])
