"""What people, models and tools write is stored exactly and shown as text."""

import json

import pytest
from django.utils.html import escape
from hypothesis import given
from hypothesis import strategies as st

from agentstate.core import exact
from agentstate.web.common import markup, text
from tests.support.provider import Says

AWKWARD = [
    "a\0b",
    "lone \ud83d and \udc00 halves",
    "\u202eevil\u202c שלום مرحبا",
    "<script>alert(1)</script><hx-partial hx-target='body'>",
    "  spaces \r\n kept \\u0000 %s {{ x }} 😀 ",
]
awkward = pytest.mark.parametrize("value", AWKWARD, ids=["nul", "surrogate", "rtl", "html", "odd"])


@awkward
def test_it_comes_back_exactly_from_a_message_arguments_a_result_and_state(chat, user, value):
    chat.say(value)
    chat.say([["echo", {"value": value}], ["note", {"key": value, "value": {value: value}}]])
    sent, answered, _, asking, echoed, *_ = chat.messages()
    assert (sent["content"], answered["content"]) == (value, f"You said: {value}")
    assert json.loads(asking["tool_calls"][0]["function"]["arguments"]) == {"value": value}
    assert echoed["content"] == value
    assert user.get(f"{chat.path}branches/1/")["state"] == {value: {value: value}}


@awkward
def test_every_page_shows_it_as_text(chat, reviewer, admin, team, value):
    chat.say(value)
    chat.say([["refund", {"order": value}]])
    (request,) = reviewer.pending()
    detail = f"/approvals/{request['id']}/"
    pages = [chat.page(), *map(reviewer.page, ["/approvals/", detail, f"{detail}edit/"])]
    reviewer.decide(request, comment=value)
    team.work()
    (event,) = admin.all("audit/?action=tool.called")
    assert event["content"]["decisions"][0]["comment"] == value
    paths = [
        "/audit/?action=",
        f"/audit/{event['id']}/",
        f"/chats/{chat.id}/checkpoints/{event['checkpoint_id']}/",
        f"/chats/{chat.id}/tree/",
    ]
    for page in [*pages, chat.page(), *map(admin.page, [*paths, detail])]:
        assert not any(raw in page for raw in ["<script>alert", "<hx-partial", "\0"])
    assert "intact" in admin.browser.post("/audit/verify/").text


@awkward
def test_it_does_not_end_a_conversation_with_a_model(user, provider, value):
    provider.script.append(Says(f"{value}!!{value}", [("a", "echo", {"value": value})]))
    chat = user.chat("modelled")
    assert chat.say(value)["status"] == "completed"
    assert chat.contents() == [value, f"{value}!!{value}", value, "Done."]
    assert provider.requests[1]["messages"][1]["content"] == exact.clean(value)


@pytest.mark.parametrize(
    "source",
    [
        "![x](https://example.com/leak.png)",
        "![x][1]\n\n[1]: https://example.com/leak.png",
        '<img src="https://example.com/leak.png">',
        "[x](javascript:alert(1))",
        "[x](data:text/html,hello)",
    ],
)
def test_markdown_loads_nothing_and_runs_nothing(source):
    html = text.markdown(source)
    assert not any(bad in html for bad in ["<img", 'href="javascript', 'href="data'])


def test_markdown_has_tables_and_code():
    html = text.markdown("| a |\n| - |\n| **b** |\n\n```\n<i>\n```")
    assert "<td><strong>b</strong></td>" in html
    assert "<code>&lt;i&gt;" in html


COSTLY = {
    "brackets": "[" * 190_000,
    "sparse table": "|a" * 1000 + "|\n" + "|-" * 1000 + "|\n" + "x\n" * 2500,
    "one long link, often": f"[1]: https://example.com/{'a' * 20_000}\n\n" + "[1] " * 2000,
    "deep quotes": ">" * 200 + " the end",
}


@pytest.mark.parametrize("name", COSTLY)
def test_markdown_that_would_cost_too_much_is_shown_whole_as_plain_text(name):
    assert text.markdown(COSTLY[name]) == f'<p class="plain" dir="auto">{escape(COSTLY[name])}</p>'


def test_what_was_too_costly_is_not_parsed_at_the_next_view(monkeypatch):
    source = "![" * 90_000
    first = text.markdown(source)
    monkeypatch.setattr(markup, "_render", lambda *args, **kwargs: pytest.fail("Parsed again."))
    assert text.markdown(source) == first


def test_a_page_past_its_budget_shows_the_rest_plain_and_only_that_once():
    with markup.budget(0):
        assert text.markdown("**b**") == '<p class="plain" dir="auto">**b**</p>'
    assert "<strong>" in text.markdown("**b**")


def test_a_long_ordinary_reply_keeps_its_markup():
    part = "## Plan\n\nSome **bold** text and [a link](https://example.com).\n\n- One\n- Two\n\n"
    table = "| Item | Price |\n| - | - |\n" + "| Lamp | $5 |\n" * 20
    assert text.markdown(f"{part}{table}\n" * 40).count("<table") == 40


def test_a_value_with_very_many_parts_is_shown_whole_with_few_elements():
    html = text.fields({f"key{n}": [n, "\u200b"] for n in range(5000)})
    assert ("4999" in html, html.count("U+200B"), html.count("<") < 1000) == (True, 5000, True)


@pytest.mark.parametrize("code", [0x202E, 0x200B, 0x2066, 0xA0, 0x3164, 0xE0041, 0xFE0F, 0x0D, 0])
def test_hidden_characters_are_made_visible(code):
    shown = text.fields({f"to{chr(code)}": [f"a{chr(code)}b"]})
    assert shown.count(f"U+{code:04X}") == 2
    assert chr(code) not in shown


@given(st.text(st.characters(exclude_categories=[]) | st.sampled_from("\0\\u0d8\ud800")))
def test_sql_gets_a_clean_copy_of_any_text(superuser, value):
    value = json.loads(json.dumps(value))  # Two halves side by side become one character.
    query = "SELECT %(v)s::json, clean_json(%(v)s::json)"
    stored, cleaned = superuser.execute(query, {"v": exact.dumps(value)}).fetchone()
    assert (stored, cleaned) == (value, exact.clean(value))
