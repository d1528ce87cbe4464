"""Claude Code's and Codex's session files."""

import json

from tests.support.files import zipped
from tests.support.people import counts, take_in


def lines(*values):
    return "".join(f"{json.dumps(value)}\n" for value in values).encode()


def claude(uuid, parent, kind, content, reply=None, session="s1", **more):
    message = {"role": kind, "content": content} | ({"id": reply} if reply else {})
    about = {"type": kind, "uuid": uuid, "parentUuid": parent, "sessionId": session}
    return about | {"message": message, "timestamp": "2026-05-01T09:00:00Z"} | more


def use(call_id, pattern):
    return [{"type": "tool_use", "id": call_id, "name": "Glob", "input": {"pattern": pattern}}]


def result(call_id, text, **more):
    return [{"type": "tool_result", "tool_use_id": call_id, "content": text, **more}]


SESSION = [
    {"type": "file-history-snapshot", "messageId": "u1", "snapshot": {}},
    claude("m", None, "user", "Caveat: from a local command", isMeta=True),
    claude("u1", "m", "user", "Count the files"),
    claude("a1", "u1", "assistant", [{"type": "thinking", "thinking": "Two looks."}], "r1"),
    claude("a2", "a1", "assistant", use("t1", "*.py"), "r1"),
    claude("a3", "a2", "assistant", use("t2", "*.md"), "r1"),
    claude("x", None, "user", "A sub-agent's task", isSidechain=True),
    claude("b2", "a3", "user", result("t2", "Denied", is_error=True)),
    claude("b1", "a2", "user", result("t1", "a.py")),
    {"type": "progress", "uuid": "p", "parentUuid": "b1", "sessionId": "s1"},
    claude("a4", "p", "assistant", [{"type": "text", "text": "One."}], "r2"),
    {"type": "system", "uuid": "c", "parentUuid": None, "logicalParentUuid": "a4"},
    claude("u2", "c", "user", "Thanks"),
    {"type": "custom-title", "customTitle": "Counting", "sessionId": "s1"},
]


def codex(kind, line="response_item", **payload):
    return {"timestamp": "2026-05-01T09:00:00Z", "type": line, "payload": {"type": kind, **payload}}


def says(role, text):
    return codex("message", role=role, content=[{"type": "input_text", "text": text}])


ROLLOUT = [
    {"timestamp": "2026-05-01T09:00:00Z", "type": "session_meta", "payload": {"id": "c1"}},
    says("user", "<environment_context>/shop</environment_context>"),
    says("user", "Fix it"),
    codex("user_message", "event_msg", message="Fix it"),
    codex("reasoning", summary=[{"type": "summary_text", "text": "Look first."}]),
    codex("custom_tool_call", name="apply_patch", call_id="1", input="*** Patch"),
    codex("function_call", name="shell", call_id="2", arguments='{"command":["ls"]}'),
    codex("function_call_output", call_id="2", output="a.py"),
    says("assistant", "Patching."),
    codex("custom_tool_call_output", call_id="1", output="Done"),
    says("user", "Wrong turn"),
    codex("thread_rolled_back", "event_msg", num_turns=1),
    says("user", "Thanks"),
]


def said(chat):
    return [(message["role"], message["content"]) for message in chat.messages()]


def test_a_claude_code_session_is_one_chat_with_its_parallel_calls(user):
    job = take_in(user, lines(*SESSION))
    (chat,) = user.chats()
    assert said(chat) == [
        ("system", "Caveat: from a local command"),
        ("user", "Count the files"),
        ("assistant", None),
        *[("tool", "a.py"), ("tool", "Denied")],
        *[("assistant", "One."), ("user", "Thanks")],
    ]
    asking, _, failed = chat.messages()[2:5]
    assert (asking["reasoning"], len(asking["tool_calls"]), failed["outcome"]) == (
        "Two looks.",
        2,
        "failed",
    )
    assert (user.get(chat.path)["title"], len(chat.branches())) == ("Counting", 1)
    assert "sub-agents" in job["notes"][0]


def test_a_session_that_has_grown_adds_only_what_is_new_and_a_cut_line_is_told_of(user):
    job = take_in(user, lines(*SESSION[:11]) + b'{"type":"user","mess')
    assert (counts(job), "at line 12 could not be read" in job["notes"][0]) == ([1, 0, 0, 0], True)
    assert counts(take_in(user, lines(*SESSION))) == [0, 1, 0, 0]
    assert counts(take_in(user, lines(*SESSION))) == [0, 0, 1, 0]


def test_a_codex_rollout_is_one_chat_and_what_was_rolled_back_is_a_branch(user):
    take_in(user, lines(*ROLLOUT))
    (chat,) = user.chats()
    assert said(chat)[1:] == [
        *[("user", "Fix it"), ("assistant", None), ("tool", "Done"), ("tool", "a.py")],
        *[("assistant", "Patching."), ("user", "Thanks")],
    ]
    assert [call["function"] for call in chat.messages()[2]["tool_calls"]] == [
        {"name": "apply_patch", "arguments": '{"input":"*** Patch"}'},
        {"name": "shell", "arguments": '{"command":["ls"]}'},
    ]
    assert (user.get(chat.path)["title"], chat.contents(branch=1)[-1]) == ("Fix it", "Wrong turn")


def test_each_session_of_a_zip_or_of_joined_files_is_a_chat(user):
    other = lines(claude("o", None, "user", "Other", session="s2"))
    folder = {"p/a.jsonl": lines(*SESSION) + other, "p/b.jsonl": lines(*ROLLOUT)}
    assert counts(take_in(user, zipped(folder))) == [3, 0, 0, 0]


def test_a_message_under_an_unknown_type_is_told_of(user):
    upload = take_in(user, lines(*SESSION, claude("u3", "u2", "teammate", "Hello")))
    assert "What is at line 15 could not be read, and was left out." in upload["notes"]
    upload = take_in(user, lines(*ROLLOUT, codex("teammate", role="user", content="Hello")))
    assert upload["notes"] == ["What is at line 14 could not be read, and was left out."]
