"""With no model, the analyst answers rightly and says how, or says what it can do."""

import pytest

from agentstate.demo import questions, spreadsheets

SHOP = """Region,Status,Year,Discount,Paid,Points,Amount,Total
North,open,2025,1,10,100,1000,1
North,closed,2026,2,20,200,2000,2
South,closed,2026,4,40,,4000,4
New York,open,2026,8,80,800,8000,8
"""


def ask(chat, question, content=None, name="a.csv"):
    files = [chat.upload(name, content.encode())["id"]] if content else []
    chat.say(question, artifacts=files)
    return chat.contents()[-1]


def figures(answer):
    rows = [line.strip("| ").split(" | ") for line in answer.splitlines() if line.startswith("|")]
    return dict(rows[2:])


ANSWERS = {
    "Total discount": {"all rows": "15"},
    "What is the total paid by region?": {"New York": "80", "South": "40", "North": "30"},
    "Average points per status": {"open": "450", "closed": "200"},
    "total amount in New York": {"these rows": "8000"},
    "Total amount for the North region in 2026": {"these rows": "2000"},
    "total amount by status except North and South": {"open": "8000"},
    "total amount where region is north or south": {"these rows": "7000"},
    "How many rows have an amount over 1,000 and under 8000?": {"these rows": "2"},
    "highest amount where status is not open": {"these rows": "4000"},
    "How many regions are there?": {"all rows": "3"},
    "count by year": {"2026": "3", "2025": "1"},
    "average total": {"all rows": "3.75"},
    "median amount": {"all rows": "3000"},
}
UNCLEAR = [
    "Total amount last March",
    "total amount for Atlantis",
    "Which region has the highest total amount?",
    "total amount and paid",
    "total amount by region and status",
    "total amount in North or open",
    "top 3 by amount",
    "total by region",
]


def test_it_answers_what_was_asked(user):
    ask(chat := user.chat("analyst"), "", SHOP)
    assert {question: figures(ask(chat, question)) for question in ANSWERS} == ANSWERS


@pytest.mark.parametrize("question", UNCLEAR)
def test_it_takes_no_question_of_which_it_would_ignore_a_part(question):
    kinds = dict.fromkeys(["Region", "Status"], "text") | dict.fromkeys(
        ["Amount", "Paid"], "number"
    )
    with pytest.raises(questions.Unclear):
        questions.read(question, kinds, {"Region": ["North", "South"], "Status": ["open"]})


def test_it_says_how_it_read_the_file_or_else_what_it_can_do(user):
    chat = user.chat("analyst")
    answer = ask(
        chat, "total points where status is closed", f"{SHOP}Total,,,15,150,1100,15000,15\n"
    )
    assert answer.split("\n\n")[1] == (
        "I read 4 rows from a.csv. I left out the rows that sum up others: “Total”. "
        "In 2 of them, Status is closed. I left out 1 empty cell."
    )
    answer = ask(chat, "total amount last March")
    assert ("“last”" in answer, "I can count rows" in answer, figures(answer)) == (True, True, {})


@pytest.mark.parametrize("second", ["Item,Price\nLamp,5\n", "Not a table"])
def test_it_never_exports_the_table_of_an_earlier_file(user, second):
    ask(chat := user.chat("analyst"), "total amount", SHOP)
    ask(chat, "", second, "b.csv")
    assert (chat.say("Export it")["status"], user.pending()) == ("completed", [])


def test_it_exports_the_figures_that_the_same_message_asks_for(user):
    ask(chat := user.chat("analyst"), "total amount", SHOP)
    ask(chat, "export total paid in South as JSON")
    assert user.pending()[0]["arguments"] == {
        "name": "summary",
        "rows": [{"group": "these rows", "total of Paid": "40"}],
        "format": "json",
    }
    assert "from the last hour" in chat.contents()[-1]


def test_it_adds_no_dollars_to_euros(user):
    assert "mixes currencies" in ask(user.chat("analyst"), "total", "Item,Price\nA,$5\nB,€5\n")


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (",Amount\nA,1\nB,2", {"Column 1": "A B", "Amount": "1 2"}),
        (",Item,Amount\n0,A,1\n1,B,2", {"Column 1": "0 1", "Item": "A B", "Amount": "1 2"}),
        ("Item,Amount\n,EUR\nA,1\nB,2", {"Item": "A B", "Amount": "1 2"}),
        ("Item,Q1,\n,Net,Tax\nA,1,3\nB,2,4", {"Item": "A B", "Net": "1 2", "Tax": "3 4"}),
        ("Q1,,Q2\nNet,Tax,Net\n1,2,3", {"Q1 Net": "1", "Tax": "2", "Q2 Net": "3"}),
        (",Units,Amount\n,-,$\nA,1,2", {"Column 1": "A", "Units": "1", "Amount": "2"}),
        ("Item,Amount\nA,unknown\nB,2", {"Item": "A B", "Amount": "unknown 2"}),
        (
            "Item,Amount\nA,1\nB,2\nTOTAL:,3\nAverage,1.5\nSource: us",
            {"Item": "A B", "Amount": "1 2"},
        ),
        (
            "Id,Item,Amount\n1,A,1\n2,B,2\n,Grand total,3",
            {"Id": "1 2", "Item": "A B", "Amount": "1 2"},
        ),
        ("Item,Amount\nA,1\nB,2\n,3", {"Item": "A B", "Amount": "1 2"}),
        ("Item,Amount\nA,1\nB,2\nAll,3", {"Item": "A B", "Amount": "1 2"}),
        ("Item,Amount\nTotal,3\nA,1\nB,2", {"Item": "A B", "Amount": "1 2"}),
        ("Item,Amount\nA,1\nA total,1\nB,2\nB total,2\nTotal,3", {"Item": "A B", "Amount": "1 2"}),
        ("Item,Amount\nA,1\nTotal Energies,5", {"Item": "A Total Energies", "Amount": "1 5"}),
        ("Amount\n1\n2\n3", {"Amount": "1 2 3"}),
    ],
)
def test_headers_and_totals_are_told_from_data(content, columns):
    read = spreadsheets.read(content.encode()).columns
    assert {name: " ".join(cells) for name, cells in read.items()} == columns
