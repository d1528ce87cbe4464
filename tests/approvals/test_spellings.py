import pytest

from agentstate.approvals.evidence.spellings import Finder
from agentstate.approvals.evidence.texts import readable

IBAN = "CH9300762011623852957"
FOUND = {
    "1200.50": [
        "$1,200.50.",
        "1.200,50 €",
        "CHF1'200.5",
        "1 200,5",
        "Lamp,3,1200.50",
        "退款1200.5元",
    ],
    59: ["59.00", "(59)", "59,00", "59usd", '{"a":[100,59,200]}', '{"a":"x\\n59"}', "59, please"],
    -5: ["-5", "\u2212$5"],
    "2024-05-20": [
        "May 20th",
        "20 May 2024",
        "the 20th of May.",
        "5/20/2024",
        "20.05.2024",
        "2024年5月20日",
        "2024-05-20T10:00Z",
    ],
    "2001-09-02": ["Sept. 2, 2001", "02-Sep-2001"],
    IBAN: ["ch93 0076 2011 6238 5295 7", "CH93-0076-2011-6238-5295-7."],
    "one_way": ["a One-way flight"],
    "Zürich": ['{"city":"Z\\u00fcrich"}'],
    "bob@a.com": ["<Bob@a.com>."],
}
NOT_FOUND = {
    "1200.50": ["1200.55", "11,200.50", "120050"],
    59: [
        "159",
        "59.99",
        "59,000",
        "1,059",
        "3.59",
        "HAT59",
        "card_59",
        "10:59",
        "1959-01-59",
        "59k",
        "59.000",
    ],
    100200: ["[100,200]"],
    -5: ["5", "3-5"],
    "1.2": ["1,200"],
    "2024-05-20": [
        "May 20, 2023",
        "May 2024",
        "May 2",
        "20 May 2025",
        "2024-05-201",
        "5/20/2023",
        "May 20:15",
    ],
    IBAN: [f"{IBAN}1", IBAN[:-1]],
    "CH9300762011": ["CH93 0076 2011 6238 5295 7"],
    "INV-12": ["INV-123", "INV-12-3"],
    "bob@a.com": ["bob@a.com.evil.org", "jim.bob@a.com"],
    "ann": ["Joanna"],
}


def pairs(table):
    return [(value, text) for value, texts in table.items() for text in texts]


@pytest.mark.parametrize(("value", "text"), pairs(FOUND))
def test_a_value_is_found_in_its_other_spellings(value, text):
    assert Finder(value).search(readable(text))


@pytest.mark.parametrize(("value", "text"), pairs(NOT_FOUND))
def test_a_part_or_a_neighbour_is_not_the_value(value, text):
    assert not Finder(value).search(readable(text))
