from hypothesis import given
from hypothesis import strategies as st

from agentstate.conversations.extraction.extracts import Extract, Section
from agentstate.documents import cutting

BITS = [
    "# ",
    "\n",
    "\n\n",
    "word ",
    "End. ",
    "句子。",
    "| a | b |\n",
    "| - | - |\n",
    "```\n",
    "===\n",
]
texts = st.lists(st.tuples(st.sampled_from([*BITS, "x"]), st.sampled_from([1, 1, 2, 400, 1600])))


@given(texts)
def test_no_passage_is_too_long_and_no_character_is_lost(parts):
    text = "".join(part * times for part, times in parts)
    passages = [piece.text for piece in cutting.cut(Extract([Section(text)]))]
    assert all(0 < len(passage) <= 1500 for passage in passages)
    kept = iter("".join(passages))
    assert all(character in kept for character in "".join(text.split()))  # In order.


def test_a_passage_knows_its_headings_from_earlier_pages():
    pages = [
        Section("# Leave\n\n## Sick\n\nCall in.", 1),
        Section("By ten.\n\n## Annual\n\n28.", 2),
    ]
    assert [(piece.heading, piece.page, piece.text) for piece in cutting.cut(Extract(pages))] == [
        ("Leave \u203a Sick", 1, "# Leave\n## Sick\n\nCall in."),
        ("Leave \u203a Sick", 2, "By ten."),
        ("Leave \u203a Annual", 2, "## Annual\n\n28."),
    ]


def test_each_part_of_a_long_table_has_its_header():
    rows = "".join(f"Town {number};{number},50\r\n" for number in range(300))
    pieces, _ = cutting.read("rates.csv", f"Rates\r\nTown;Rate\r\n{rows}".encode("utf-16"))
    assert len(pieces) > 4
    assert all("| Town | Rate |\n| --- | --- |\n| Town " in piece.text for piece in pieces)
    assert pieces[0].text.startswith("Rates")
