import json
import zipfile
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentstate.conversations import storage
from agentstate.conversations.importing import documents, files, imports
from agentstate.core.refusals import Invalid
from benchmarks.replay import essence
from tests.support import exports, jobs
from tests.support.cluster import Cluster
from tests.support.people import Chat, counts, take_in
from tests.support.provider import Says

ONE, TWO = exports.openai("Grüße \ud83d\0"), exports.openai("Two")
LIST, LINES = json.dumps([ONE, TWO], indent=1), f"{json.dumps(ONE)}\n{json.dumps(TWO)}\n"


@pytest.fixture
def unembedded(tmp_path, demo_data):
    """A product of its own. The shared one would spend minutes embedding a large import."""
    with Cluster(tmp_path, "--workers", 0, copy_of=demo_data, AGENTSTATE_EMBEDDINGS="none") as up:
        yield up


def chats(person):
    return [Chat(person, found["id"]) for found in person.all("conversations/")]


def test_a_chatgpt_export_split_over_files_keeps_branches_times_and_calls(user):
    parts = {f"x/conversations-00{n}.json": [exports.chatgpt(name)] for n, name in enumerate("AB")}
    others = {
        "x/user.json": {},
        "x/shared_conversations.json": [{}],
        "__MACOSX/x/._conversations.json": b"\0",
    }
    assert counts(take_in(user, exports.zipped(parts | others))) == [2, 0, 0, 0]
    chat = chats(user)[0]
    assert chat.contents() == ["[image]\nHot?", "Quite hot."]
    asked, calling, *rest = chat.messages(branch=1)
    assert asked["created_at"] == "2023-11-14T22:13:20.500000Z"
    assert (calling["reasoning"], calling["tool_calls"][0]["function"]["arguments"]) == (
        "Hmm.",
        "f(30)",
    )
    assert [message["content"] for message in rest] == ["86", None, "Sunny", "Yes, 86 °F."]
    assert user.get(chat.path)["updated_at"] == "2023-11-14T22:14:50Z"


def test_a_claude_export(user):
    take_in(user, exports.zipped({"conversations.json": [exports.claude()], "users.json": []}))
    (chat,) = chats(user)
    start = ["Bern?\n\n[notes.txt]\n\nmy notes", "One moment.", "A city.", "It is a city."]
    assert (chat.contents(), chat.contents(branch=1)) == ([*start, "Merci"], [*start, "Thanks"])
    assert (chat.messages()[1]["reasoning"], user.get(chat.path)["title"]) == (
        "Look it up.",
        "Bern?",
    )


def test_imported_calls_never_run_and_any_agent_can_go_on(user, provider, bank):
    take_in(user, [TWO])
    (chat,) = chats(user)
    assert all(message["imported"] for message in chat.messages())
    assert chat.contents()[3:5] == ["", "second"]
    assert all(words in chat.page() for words in [">Imported<", "Go on with"])
    provider.script.append(Says("Going on."))
    assert chat.say("And?", agent="modelled")["status"] == "completed"
    assert (chat.calls(), bank.payments, chat.contents()[-1]) == ([], [], "Going on.")
    assert "Be kind." not in str(provider.requests)


def test_importing_again_adds_only_what_is_new(user):
    take_in(user, [exports.chatgpt(), exports.claude(), ONE])
    assert counts(take_in(user, [exports.chatgpt(), exports.claude(), ONE])) == [0, 0, 3, 0]
    newer = [exports.chatgpt(extra=[("later", "answer")])]
    assert [counts(take_in(user, newer)) for _ in range(2)] == [[0, 1, 0, 0], [0, 0, 1, 0]]
    chat = chats(user)[-1]
    assert (chat.contents()[-2:], len(user.all("conversations/search/?q=86"))) == (
        ["Yes, 86 °F.", "later"],
        2,
    )


def test_our_own_export_comes_back_without_loss(user, team, provider):
    provider.script += [
        Says("A\0", [("a", "note", {"key": "k", "value": "\ud800"})], reasoning="R")
    ]
    chat = user.chat("modelled")
    chat.say("One", artifacts=[chat.upload("a.csv", b"x,y\n1,2")["id"]])
    chat.at(chat.messages()[0], "resend", content="Un")
    chat.at(chat.messages(branch=1)[1], "resume", state={"edited": 1})
    chat.fork(chat.messages()[0])
    user.patch(f"{chat.path}branches/2/", name="French")
    user.post(f"{chat.path}branches/3/switch/")
    user.patch(chat.path, pinned=True)
    exported = user.download(f"{chat.path}export/")

    assert counts(take_in(user, exported)) == [0, 0, 1, 0]
    other = team.add("user")
    assert counts(take_in(other, exported)) == [1, 0, 0, 0]
    (before,), (after,) = (
        json.loads(exported),
        json.loads(other.download(f"{chats(other)[0].path}export/")),
    )
    assert after == before | {"id": after["id"], "import_key": f"agentstate:{chat.id}"}


def test_markdown_has_the_current_branch_with_results_fenced(chat, user):
    chat.say([["echo", {"value": "```\n# not a heading"}]])
    markdown = user.download(f"{chat.path}export/?form=md").decode()
    assert (
        "## Result of echo\n\n````\n```\n# not a heading\n````\n\n## Assistant\n\nDone.\n"
        in markdown
    )


@pytest.mark.parametrize(
    "content",
    [
        LIST.encode("utf-8-sig"),
        LIST.replace("\n", "\r\n").encode("utf-16"),
        LINES.replace("\n", "\r\n\r\n").encode("utf-16-be"),
        f"\n\n{LINES}\x1a".encode(),
        json.dumps({"conversations": [ONE, TWO]}).encode(),
        "\n".join(json.dumps(conversation["messages"]) for conversation in (ONE, TWO)).encode(),
        exports.zipped({"chats.jsonl": LINES.encode()}),
    ],
    ids=["bom", "utf-16", "utf-16 lines", "blank lines", "wrapped", "bare lists", "zipped"],
)
def test_a_file_reads_the_same_however_it_was_saved(user, content, monkeypatch):
    monkeypatch.setattr(documents, "CHUNK", 7)
    assert counts(take_in(user, content)) == [2, 0, 0, 0]
    assert [chat.contents()[1] for chat in chats(user)] == ["Two", "Grüße \ud83d\0"]


def looped():
    document = exports.chatgpt("Loop")
    document["mapping"]["ask"]["parent"] = "answer"
    return json.dumps(document)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (looped(), "“Loop” at line 2: its messages' parents form a cycle."),
        (
            '{"id": "b7", "messages": [{"role": "robot"}]}',
            "“b7” at line 2: message 1 has the role 'robot'.",
        ),
        (
            '{"title": "Odd", "messages": 5}',
            "“Odd” at line 2: a value in it is not of the expected type.",
        ),
        ('{"name": "N", "chat_messages": [{}]}', "“N” at line 2: it lacks 'sender'."),
        ('{"format": "agentstate", "version": 9}', "A conversation at line 2: it is in version 9"),
        ('{"messages": [{"role": "user", "con', "A conversation at line 2: it is not valid JSON"),
        (
            '{"id": "Deep", "messages": [], "x": %s}' % ("[" * 65 + "]" * 65),
            "“Deep” at line 2: it is nested",
        ),
        (
            '{"messages": %s}' % ("[" * 100_000),
            "A conversation at line 2: it is nested more than 64",
        ),
    ],
    ids=range(8),
)
def test_a_broken_conversation_is_named_and_the_rest_come_in(user, line, problem):
    job = take_in(user, f"{json.dumps(ONE)}\n{line}\n{json.dumps(TWO)}".encode())
    assert (job["status"], counts(job)) == ("completed", [2, 0, 0, 1])
    assert job["problems"][0].startswith(problem)


@pytest.mark.parametrize(
    ("content", "refusal"),
    [
        (b"", "not an export"),
        (b"name,age\nx,1", "not an export"),
        (b"\x89PNG\r\n\x1a\n\0", "not an export"),
        (b'{"name": "package", "version": 1}', "not an export"),
        (json.dumps(list(range(9999))).encode(), "not an export"),
        (b"[" * 100_000, "nested more than 64 deep"),
        (LIST.encode()[:100], "cannot be read from line 2 on"),
        (exports.zipped({"a.txt": b""}), "has no conversations.json"),
        (exports.zipped({"conversations.json": [ONE]})[:-30], "damaged or incomplete"),
        (exports.zipped({"conversations.json": b" " * 70 * 2**20}), "unpacks to 70 MiB"),
    ],
    ids=range(10),
)
def test_a_wrong_file_is_refused_with_the_cause(user, content, refusal):
    job = take_in(user, content)
    assert (job["status"], refusal in job["detail"], chats(user)) == ("failed", True, [])
    assert refusal in user.page("/imports/")


def test_a_crash_in_mid_import_loses_nothing_and_doubles_nothing(
    user, travel, monkeypatch, installed
):
    def crash_on_the_second(tree, owner):
        outcome = store(tree, owner)
        if "Two" in tree.branches[0].steps[1].message.content:
            raise SystemExit
        return outcome

    store, job = imports.store, user.upload("imports/", "export", LINES.encode())
    with monkeypatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
        patch.setattr(imports, "store", crash_on_the_second)
        while True:
            jobs.run_due("import")
    assert len(chats(user)) == 1
    travel(seconds=31)
    jobs.run_due("import")
    storage.remove_discarded()
    assert (counts(user.get(f"imports/{job['id']}/")), len(chats(user))) == ([2, 0, 0, 0], 2)
    assert list(installed.folder.path.rglob(job["id"])) == []


@pytest.mark.slow
@settings(max_examples=60)
@given(st.data())
def test_no_damage_to_an_export_does_more_than_break_that_conversation(user, data):
    makers = [exports.chatgpt, exports.claude, exports.openai]
    makers += [partial(make, "Hello", "Hi") for make in (exports.open_webui, exports.librechat)]
    document = data.draw(st.sampled_from(makers))()
    holder = document
    while True:
        key = data.draw(
            st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder)))
        )
        if not (
            isinstance(holder[key], dict | list) and holder[key] and data.draw(st.integers(0, 5))
        ):
            break
        holder = holder[key]
    holder[key] = data.draw(
        st.sampled_from([None, 5, 1e30, "\0\ud800", [], [[1]], {"a": {}}, True])
    )
    job = take_in(user, [document, TWO])
    assert (job["status"], sum(counts(job)), job["broken"] <= 1) == ("completed", 2, True)
    assert 'id="transcript"' in chats(user)[0].page()


@pytest.mark.slow
def test_the_recorded_conversations_come_in_exactly_by_command(unembedded, airline_file, tmp_path):
    cluster, user = unembedded, unembedded.member("importer")
    for expected in ["100 conversations added.\n", "0 conversations added, 100 already here.\n"]:
        assert cluster.run("import", airline_file, "--user", "importer").stdout == expected
    stored = [
        user.all(f"conversations/{found['id']}/messages/") for found in user.all("conversations/")
    ]
    recorded = [recording["messages"] for recording in json.loads(airline_file.read_text())]
    assert [list(map(essence, messages)) for messages in stored[::-1]] == [
        list(map(essence, messages)) for messages in recorded
    ]
    cluster.run("export", tmp_path / "out.json", "--user", "importer")
    assert len(json.loads((tmp_path / "out.json").read_text())) == 100


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_zip_damaged_at_any_byte_is_read_or_refused(method, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "é.zip", "w", method) as archive:
        archive.writestr("é/conversations.json", json.dumps([TWO]))
    whole, refused = path.read_bytes(), 0
    for at in range(4, len(whole)):
        path.write_bytes(whole[:at] + b"\xff" + whole[at + 1 :])
        with path.open("rb") as file:
            try:
                assert [found.value for found in files.documents(file, len(whole))] in ([TWO], [])
            except Invalid:
                refused += 1
    assert refused > len(whole) / 2
