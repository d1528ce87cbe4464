"""Each product's export comes in whole, or with a word on what did not."""

import json

import pytest

from tests.support import exports
from tests.support.people import Chat, counts, take_in

USER, ASSISTANT = {"role": "user"}, {"role": "assistant"}


def imported(person, content):
    assert counts(job := take_in(person, content)) == [1, 0, 0, 0], job
    assert counts(take_in(person, content)) == [0, 0, 1, 0]
    return Chat(person, person.all("conversations/")[0]["id"])


def outline(chat, branch=None):
    """Each message's role and text, then the names and arguments of its calls."""
    return [
        (
            message["role"],
            message["content"],
            *(tuple(call["function"].values()) for call in message.get("tool_calls", [])),
        )
        for message in chat.messages(branch)
    ]


def chatgpt_saying(role, said, **metadata):
    document = exports.chatgpt()
    entry = document["mapping"]["again"]["message"]
    entry |= {"author": {"role": role}, "content": {"parts": [said]}, "metadata": metadata}
    return document


def test_a_chatgpt_message_with_only_a_file_names_it(user):
    document = chatgpt_saying("user", "", attachments=[{"id": "file-1", "name": "harvest.csv"}])
    assert outline(imported(user, document))[-1] == ("user", "[harvest.csv]")


CITE = "\ue200cite\ue202turn0search0\ue201"
ATLAS = {"title": "Tea atlas", "url": "https://tea.example/flush"}
LINK = "([Tea atlas](https://tea.example/flush))"
FOOTNOTE = {"type": "sources_footnote", "matched_text": " ", "alt": ""}


@pytest.mark.parametrize(
    ("said", "metadata", "shown"),
    [
        (CITE, {"content_references": [{"matched_text": CITE, "alt": LINK}, FOOTNOTE]}, LINK),
        (CITE, {"content_references": [{"matched_text": CITE, "items": [ATLAS]}]}, LINK),
        (CITE, {"content_references": [{"matched_text": CITE, "name": "a.pdf"}]}, "(a.pdf)"),
        (CITE, {}, "[source not in the export]"),
        ("【4†source】", {"citations": [{"start_ix": 10, "metadata": ATLAS}]}, LINK),
        ('\ue200entity\ue202["city","Darjeeling"]\ue201', {}, "Darjeeling"),
    ],
    ids=range(6),
)
def test_a_chatgpt_citation_becomes_a_link_or_a_word(user, said, metadata, shown):
    chat = imported(user, chatgpt_saying("assistant", f"In March. {said}", **metadata))
    assert chat.contents()[-1] == f"In March. {shown}"


def test_what_is_left_out_is_said(user):
    archive = exports.zipped({"conversations.json": [exports.chatgpt()], "file-1.png": b""})
    notes = take_in(user, archive)["notes"]
    assert ["custom instructions" in notes[0], "not read: file-1.png" in notes[1]] == [True, True]
    assert "file-1.png" in user.page("/imports/")


def test_claudes_web_results_and_citations_keep_their_links(user):
    document = exports.claude()
    *_, result, answer = document["chat_messages"][1]["content"]
    result["content"] = [{"type": "knowledge", "text": "It is in March."} | ATLAS]
    answer["citations"] = [{"details": {"type": "web_search_citation"} | ATLAS}]
    assert imported(user, [document]).contents()[2:4] == [
        f"{LINK[1:-1]}\nIt is in March.",
        f"It is a city. {LINK}",
    ]


WEATHER = [
    ("user", "Rain in Oslo?"),
    ("assistant", "Let me look.", ("weather", '{"city":"Oslo"}')),
    ("tool", "Rain, 7 degrees"),
    ("assistant", "Yes."),
]
OSLO, ASKED, YES = (
    {"city": "Oslo"},
    USER | {"content": "Rain in Oslo?"},
    ASSISTANT | {"content": "Yes."},
)
LOOK = {"type": "text", "text": "Let me look."}
DETAILS = (
    '<details type="reasoning" done="true">\n<summary>Thought</summary>\n> Hmm.\n</details>\n'
    'Let me look.\n<details type="tool_calls" done="true" id="1" name="weather" '
    'arguments="&quot;{\\&quot;city\\&quot;:\\&quot;Oslo\\&quot;}&quot;" '
    'result="&quot;Rain, 7 degrees&quot;">\n<summary>Tool Executed</summary>\n</details>\nYes.'
)
WITH_A_CALL = {
    "anthropic": [
        ASKED,
        ASSISTANT
        | {"content": [LOOK, {"type": "tool_use", "id": "1", "name": "weather", "input": OSLO}]},
        USER
        | {
            "content": [
                {
                    "type": "tool_result",
                    "tool_use_id": "1",
                    "content": [{"type": "text", "text": "Rain, 7 degrees"}],
                }
            ]
        },
        YES,
    ],
    "parts": [
        USER | {"parts": [{"text": "Rain in Oslo?"}]},
        {
            "role": "model",
            "parts": [
                {"text": "Let me look."},
                {"functionCall": {"name": "weather", "args": OSLO}},
            ],
        },
        USER
        | {"parts": [{"functionResponse": {"name": "weather", "response": "Rain, 7 degrees"}}]},
        ASSISTANT | {"text": "Yes."},
    ],
    "sharegpt": {
        "conversations": [
            {"from": "human", "value": "Rain in Oslo?"},
            {"from": "function_call", "value": json.dumps({"name": "weather", "arguments": OSLO})},
            {"from": "observation", "value": "Rain, 7 degrees"},
            {"from": "gpt", "value": "Yes."},
        ]
    },
    "open webui": exports.open_webui("Rain in Oslo?", DETAILS),
    "librechat": exports.librechat(
        "Rain in Oslo?",
        [
            {"type": "think", "think": "Hmm."},
            LOOK,
            {
                "type": "tool_call",
                "tool_call": {
                    "id": "1",
                    "name": "weather",
                    "args": OSLO,
                    "output": "Rain, 7 degrees",
                },
            },
            {"type": "text", "text": {"value": "Yes.\\ue202turn0search0"}},
        ],
    ),
}


@pytest.mark.parametrize("name", WITH_A_CALL)
def test_a_call_comes_in_with_its_arguments_and_result(user, name):
    chat, expected = imported(user, WITH_A_CALL[name]), [*WEATHER]
    if name == "sharegpt":  # There, a call has no words with it.
        expected[1] = ("assistant", None, WEATHER[1][2])
    assert outline(chat) == expected
    assert chat.messages()[1].get("reasoning") == (
        "Hmm." if name in {"open webui", "librechat"} else None
    )


def test_results_find_their_calls_and_a_system_prompt_is_kept(user):
    calls = [{"type": "tool_use", "id": key, "name": "look", "input": {}} for key in "ab"]
    results = [{"type": "tool_result", "tool_use_id": key, "content": key} for key in "ba"]
    messages = [ASSISTANT | {"content": calls}, USER | {"content": [*results, {"text": "And?"}]}]
    chat = imported(user, {"system": [{"type": "text", "text": "Be brief."}], "messages": messages})
    assert chat.contents() == ["Be brief.", None, "a", "b", "And?"]


def test_a_message_with_no_known_content_keeps_what_it_has(user):
    chat = imported(user, {"messages": [USER | {"body": "Hello"}, ASSISTANT]})
    assert chat.contents() == ['{"body":"Hello"}', None]


@pytest.mark.parametrize(
    "document",
    [
        [exports.open_webui("Name a tea.", "Assam.", "Sencha.")],
        [exports.open_webui("Name a tea.", "Assam.", "Sencha.")["chat"]],
        exports.librechat("Name a tea.", "Assam.", "Sencha."),
        exports.librechat("Name a tea.", "Assam.", "Sencha.", flat=True),
    ],
    ids=["open webui", "older open webui", "librechat's tree", "librechat's list"],
)
def test_both_answers_come_in_as_branches(user, document):
    chat = imported(user, document)
    assert (chat.contents(), chat.contents(1)) == (
        ["Name a tea.", "Sencha."],
        ["Name a tea.", "Assam."],
    )
    assert user.get(chat.path)["title"] == "Tea"


def test_open_webuis_files_sources_and_pin_come_in(user):
    document = exports.open_webui("Read it.", "It says so [1].")
    asked, answer = document["chat"]["history"]["messages"].values()
    asked["files"] = [{"type": "file", "name": "notes.pdf"}]
    answer["sources"] = [{"source": {"name": "search"}, "metadata": [{"source": ATLAS["url"]}]}]
    chat = imported(user, [document])
    assert chat.contents() == [
        "Read it.\n\n[notes.pdf]",
        f"It says so [1].\n\nSources:\n1. {ATLAS['url']}",
    ]
    assert user.get(chat.path)["pinned"]


def nested_librechat(length):
    opening = '{"messageId": "%d", "text": "%d", "children": ['
    tree = "".join(opening % (n, n) for n in range(length)) + "]}" * length
    return f'{{"conversationId": "long", "messagesTree": [{tree}]}}'.encode()


def test_a_long_librechat_tree_comes_in_or_says_how_to_export_it(user):
    assert imported(user, nested_librechat(300)).contents() == [str(n) for n in range(300)]
    assert "Export it with that turned off" in take_in(user, nested_librechat(50_000))["detail"]


@pytest.mark.parametrize("at", range(3))
@pytest.mark.parametrize(
    "broken", ['[{"role": "user", "con', '[{"role": "user", "content": "a"},', "[{role}]"]
)
def test_lines_of_lists_go_on_after_a_broken_one(user, broken, at):
    lines = [json.dumps([USER | {"content": said}]) for said in ("One", "Two")]
    lines.insert(at, broken)
    job = take_in(user, "\n".join(lines).encode())
    assert (job["status"], counts(job)) == ("completed", [2, 0, 0, 1])
    assert f"line {at + 1}" in job["problems"][0]


def test_a_zip_inside_a_zip_is_read(user):
    inner = {
        "Conversations/part-1.zip": exports.zipped({"conversations-000.json": [exports.chatgpt()]}),
        "Files/part-1.zip": exports.zipped({"settings.json": {}}),
        "report.json": {},
    }
    job = take_in(user, exports.zipped(inner))
    assert (counts(job), "settings.json, report.json" in job["notes"][-1]) == ([1, 0, 0, 0], True)


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (
            {
                "data_files": [
                    {"filename": "conversations-000.zip", "export_url": "https://a.example/1"}
                ]
            },
            "follow the link to the ZIP",
        ),
        (
            exports.zipped(
                {"a.zip": exports.zipped({"b.zip": exports.zipped({"conversations.json": []})})}
            ),
            "only b.zip. Unpack it",
        ),
        (exports.zipped({"a.zip": b"PK\x03\x04"}), "a.zip is damaged"),
        (
            exports.zipped({"a.zip": exports.zipped({"conversations.json": b" " * 70 * 2**20})}),
            "unpacks to 70 MiB",
        ),
    ],
    ids=["manifest", "three deep", "damaged", "bomb"],
)
def test_a_file_that_cannot_be_read_says_what_to_do(user, content, advice):
    job = take_in(user, content)
    assert (job["status"], advice in job["detail"]) == ("failed", True)


def test_our_data_zip_comes_in_with_its_memories(user, team):
    user.chat().say("Hello")
    user.post("memories/", text="Lives in Bern", key="home")
    user.post("memories/", text="Lives in Zürich \ud83d", key="home")
    user.post("memories/", text="Owns a cat", key="pet")
    user.browser.post("/memory/?tab=preferences", {"key": "size", "value": "12"})
    user.post(
        "store/", operations=[{"do": "put", "namespace": ["a"], "key": "k", "value": {"n": 1}}]
    )
    archive = b"".join(user.browser.get("/my-data.zip"))
    assert take_in(user, archive)["memories"] == 0

    (other := team.add("user")).post("memories/", text="Owns a dog", key="pet")
    assert [take_in(other, archive)["memories"] for _ in range(2)] == [3, 0]
    assert "1 conversation and 3 memories added." in other.page("/imports/")
    kept = {memory["key"]: memory for memory in other.all("memories/")}
    assert (kept["home"]["text"], kept["pet"]["text"]) == ("Lives in Zürich \ud83d", "Owns a dog")
    assert other.recall("zurich")["results"][0]["text"] == kept["home"]["text"]
    assert "size: 12" in other.page("/memory/?tab=preferences")
    assert "a / k" in other.page("/memory/?tab=items")


def test_a_broken_memory_is_named_and_the_rest_come_in(user):
    good = {
        "line": "1",
        "kind": "fact",
        "text": "A",
        "origin": "person",
        "created_at": "2025-01-01T00:00Z",
    }
    lines = [good | {"kind": "rumour"}, good | {"text": 5}, good]
    job = take_in(user, "\n".join(map(json.dumps, lines)).encode())
    assert (job["memories"], [p[:19] for p in job["problems"]]) == (
        1,
        ["A memory at line 1:", "A memory at line 2:"],
    )
