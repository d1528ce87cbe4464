import re
from html import unescape
from urllib.parse import quote

import pytest
from django.db import connection

from agentstate.accounts import scope
from agentstate.conversations.models import Passage
from agentstate.core import terms


def titles(person, query=""):
    return [chat["title"] for chat in person.all(f"conversations/?{query}")]


def found(person, text, query=""):
    hits = person.all(f"conversations/search/?q={quote(text)}&{query}")
    return [
        "".join(f"[{p['text']}]" if p["match"] else p["text"] for p in h["passage"]) for h in hits
    ]


def said(person, *texts):
    chats = [person.chat("reciter") for _ in texts]
    for chat, text in zip(chats, texts, strict=True):
        chat.say(text)
    return chats


def test_a_chat_is_named_after_its_first_line_until_it_is_renamed(user):
    _, chat, _ = said(user, "word " * 30, "  Trip to Bern\nand more", "長" * 99)
    assert titles(user) == ["長" * 59 + "…", "Trip to Bern", "word " * 11 + "word…"]
    user.browser.post(f"/chats/{chat.id}/arrange/", {"title": "Zürich\0"})
    chat.say("Hello")
    assert titles(user, "q=zuri") == ["Zürich\ufffd"]


def test_filters(user):
    pinned, archived = said(user, "Pinned", "Archived")
    user.patch(pinned.path, pinned=True)
    user.patch(archived.path, archived=True)
    user.chat().say([["refund", {"order": "1"}]])
    user.chat().send("Running")
    assert titles(user, "pinned=true") == titles(user, "agent=reciter&archived=false") == ["Pinned"]
    assert (titles(user, "state=running"), len(titles(user, "state=waiting"))) == (["Running"], 1)
    assert archived.id not in user.page("/chats/")
    assert archived.id in user.page("/chats/?shelf=archived")
    assert archived.id in user.page("/chats/?q=archived")
    assert (found(user, "archived", "archived=false"), titles(user, "state=needs_attention")) == (
        [],
        [],
    )


def test_the_list_goes_on_page_after_page(user, monkeypatch):
    monkeypatch.setattr("agentstate.web.chat.library.PAGE", 2)
    chats, path, seen = [user.chat() for _ in range(5)], "/chats/", []
    while path:
        page = user.browser.get(path, headers={"HX-Request": "true"}).text.split("<main")[-1]
        seen += re.findall(r'href="/chats/([\w-]{36})/"', page)
        path = next(iter(re.findall(r'hx-get="(/chats/\?[^"]+)', page)), None)
    assert seen == [chat.id for chat in reversed(chats)]


@pytest.mark.parametrize(
    ("text", "query", "passage"),
    [
        ("Das Café in Zürich", "zurich CAFE", "Das [Café] in [Zürich]"),
        ("Cafe\u0301 Łódź", "café lodz", "[Cafe\u0301] [Łódź]"),
        ("two packages came", "package", "two [packages] came"),
        ("我想去北京大学看看", "北京", "我想去[北京]大学看看"),
        ("東京のガイドを予約", "ガイド", "東京の[ガイド]を予約"),
        ("order_id: ZFA04Y\0", "zfa04y & !('", "order_id: [ZFA04Y]\0"),
        ("พรุ่งนี้ฉันจะไปเชียงใหม่กับเพื่อน", "เชียงใหม่", "พรุ่งนี้ฉันจะไป[เชียงใหม่]กับเพื่อน"),
        ("ขอน้ำเย็นกับปูผัด", "น้ำ ปู", "ขอ[น้ำ]เย็นกับ[ปู]ผัด"),
        ("मुझे कल दिल्ली जाना है", "दिल्ली", "मुझे कल [दिल्ली] जाना है"),
        ("فِي الْمَدْرَسَةِ", "المدرسة", "فِي [الْمَدْرَسَةِ]"),
        ("ذهبت إلى المدرسة", "مدرسة", "ذهبت إلى [المدرسة]"),
        ("בְּרֵאשִׁית בָּרָא", "בראשית", "[בְּרֵאשִׁית] בָּרָא"),
        ("Our refund policies changed.", "policy changes", "Our refund [policies] [changed]."),
        ("We ship by one policy", "shipping policies", "We [ship] by one [policy]"),
        (
            "x " * 99 + "needle" + " y" * 200,
            "needle",
            "…" + "x " * 30 + "[needle]" + " y" * 90 + "…",
        ),
    ],
    ids=range(15),
)
def test_search_finds_and_marks_the_passage(user, text, query, passage):
    said(user, text, "京北 something else")
    assert found(user, query) == [passage]


@pytest.mark.parametrize(
    ("text", "word", "others"),
    [
        ("मुझे कल दिल्ली जाना है", "दिल्ली", ["दाल", "किला"]),
        ("พรุ่งนี้ฉันจะไปเชียงใหม่กับเพื่อน", "เชียงใหม่", ["ภูเก็ต", "ขอนแก่น"]),
        ("قَرَأْتُ كِتَابًا جَدِيدًا فِي الْمَدْرَسَةِ", "المدرسة", ["الجامعة"]),
        ("Our policies on the card", "policy", ["police", "cart"]),
    ],
    ids=["hindi", "thai", "arabic", "english"],
)
def test_titles_messages_recall_and_the_record_all_find_a_word(
    user, admin, settings, text, word, others
):
    settings(AGENTSTATE_EMBEDDINGS="")
    user.patch(user.chat().path, title=text)
    user.chat().say([["echo", {"value": text}]])
    user.post("memories/", text=text)

    def finders(query):
        return [
            text in titles(user, f"q={quote(query)}"),
            bool(found(user, query)),
            text in [result["text"] for result in user.recall(query)["results"]],
            bool(admin.all(f"audit/?text={quote(query)}")),
        ]

    assert finders(word) == [True] * 4
    assert [finders(other)[1:] for other in others] == [[False] * 3] * len(others)


def test_titles_go_on_past_the_first_few_and_a_hit_is_marked_in_its_chat(user):
    chats = [user.chat(title=f"Policies {n}") for n in range(12)]
    chats[0].say("The <b>policies</b> changed")
    page = user.page("/chats/?q=policy").split("<main")[1]
    more = user.page(unescape(re.search(r'hx-get="([^"]+after=[^"]+)', page)[1])).split("<main")[1]
    assert len(re.findall(r"<mark>Policies</mark> \d+", page + more)) == 12
    opened = user.page(re.search(r'href="([^"]+/show/[^"]*)', page)[1])
    assert opened.count("&lt;b&gt;<mark>policies</mark>&lt;/b&gt;") == 2


@pytest.mark.parametrize("query", ["", "   ", "&|!:*", "@", "#"])
def test_a_query_without_words_finds_nothing(user, query):
    said(user, "Hello")
    assert found(user, query) == []


def test_a_hit_on_an_abandoned_branch_opens_at_the_message(user, team):
    chat = user.chat("counter")
    chat.say("150")
    chat.fork(chat.messages()[0])
    (hit,) = user.all("conversations/search/?q=77")
    link = f"/chats/{chat.id}/checkpoints/{hit['checkpoint']}/show/"
    assert link in user.page("/chats/?q=77")
    assert user.browser.get(link).url == f"/chats/{chat.id}/?branch=1&at=78#message-78"
    assert 'id="message-78"' in user.page(link)
    assert found(team.add("admin"), "77") == []


@pytest.mark.parametrize("lately", [1, 3, 100])
def test_hits_come_newest_first_over_all_pages(user, monkeypatch, lately):
    monkeypatch.setattr("agentstate.conversations.search.LATELY", lately)
    for chat in said(user, "same one", *["other"] * 4, "same two", "same three"):
        user.patch(chat.path, title=chat.contents()[0].removeprefix("same "))
    assert titles(user, "q=same&limit=1") == ["three", "two", "one"]
    assert found(user, "same", "limit=2") == ["[same] three", "[same] two", "[same] one"]


def test_the_search_index_is_usable_under_row_level_security(user):
    said(user, "needle")
    with scope.of_member(user.member), connection.cursor() as cursor:
        terms.search_for("needle")
        cursor.execute("SET LOCAL enable_seqscan = off; SET LOCAL enable_indexscan = off")
        assert "Bitmap Index Scan on passage_terms" in Passage.objects.explain()
