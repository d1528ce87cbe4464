"""Small exports, written for these tests in the shapes that other products' have."""

import io
import json
import zipfile


def chatgpt(name="Weather", extra=()):
    def node(role, content, at=None, **more):
        author = {"role": role, "name": more.pop("name", None)}
        content = (
            {"content_type": "text", "parts": [content]} if isinstance(content, str) else content
        )
        return {"author": author, "content": content, "create_time": at, "recipient": "all"} | more

    picture = {"content_type": "image_asset_pointer", "asset_pointer": "file-service://file-1"}
    hidden = {"is_visually_hidden_from_conversation": True}
    nodes = [
        ("root", None, None),
        ("system", "root", node("system", "", metadata=hidden)),
        (
            "context",
            "system",
            node("user", {"content_type": "user_editable_context"}, metadata=hidden),
        ),
        (
            "ask",
            "context",
            node(
                "user",
                {"content_type": "multimodal_text", "parts": [picture, "Hot?"]},
                1700000000.5,
            ),
        ),
        (
            "think",
            "ask",
            node("assistant", {"content_type": "thoughts", "thoughts": [{"content": "Hmm."}]}),
        ),
        (
            "recap",
            "think",
            node("assistant", {"content_type": "reasoning_recap", "content": "Thought"}),
        ),
        (
            "code",
            "recap",
            node("assistant", {"content_type": "code", "text": "f(30)"}, recipient="python"),
        ),
        (
            "output",
            "code",
            node("tool", {"content_type": "execution_output", "text": "86"}, name="python"),
        ),
        (
            "quote",
            "output",
            node(
                "tool", {"content_type": "tether_browsing_display", "result": "Sunny"}, name="web"
            ),
        ),
        ("answer", "quote", node("assistant", "Yes, 86 °F.", 1700000060)),
        ("again", "ask", node("assistant", "Quite hot.", 1700000090)),
        *((key, parent, node("user", key, 1700009000)) for key, parent in extra),
    ]
    mapping = {
        key: {
            "id": key,
            "parent": parent,
            "message": message,
            "children": [k for k, p, _ in nodes if p == key],
        }
        for key, parent, message in reversed(nodes)
    }
    current = extra[-1][0] if extra else "again"
    times = {"create_time": 1700000000, "update_time": None}
    return {
        "title": name,
        "conversation_id": name,
        "mapping": mapping,
        "current_node": current,
    } | times


def claude():
    def entry(key, parent, sender, *blocks, **more):
        about = {"uuid": key, "parent_message_uuid": parent, "created_at": "2025-03-01T10:00:00.5Z"}
        return about | {"sender": sender, "text": "", "content": list(blocks)} | more

    def text(words):
        return {"type": "text", "text": words}

    turn = [
        {"type": "thinking", "thinking": "Look it up."},
        text("One moment."),
        {"type": "tool_use", "name": "web_search", "input": {"query": "Bern"}},
        {
            "type": "tool_result",
            "name": "web_search",
            "content": [text("A city.")],
            "is_error": False,
        },
        text("It is a city."),
    ]
    files = [{"file_name": "notes.txt", "extracted_content": "my notes"}]
    messages = [
        entry(
            "a", "00000000-0000-4000-8000-000000000000", "human", text("Bern?"), attachments=files
        ),
        entry("b", "a", "assistant", *turn),
        entry("c", "b", "human", text="Thanks"),
        entry("d", "b", "human", text("Merci")),
    ]
    return {
        "uuid": "c1",
        "name": "",
        "created_at": "2025-03-01T10:00:00Z",
        "chat_messages": messages,
    }


def openai(words="Hello", **more):
    def call(name):
        return {
            "id": name,
            "type": "function",
            "function": {"name": "pay", "arguments": '{"order": "1"}'},
        }

    messages = [
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": [{"type": "text", "text": words}]},
        {"role": "assistant", "content": None, "tool_calls": [call("a"), call("b")]},
        {"role": "tool", "tool_call_id": "b", "content": "second"},
        {"role": "tool", "tool_call_id": "a", "content": ""},
        {"role": "assistant", "content": "One more.", "tool_calls": [call("a")]},
    ]
    return {"messages": messages} | more


def open_webui(asked="Hello", *answers):
    keys = [f"answer-{n}" for n in range(len(answers))]
    question = {"parentId": None, "childrenIds": keys, "role": "user", "content": asked}
    messages = {"question": question | {"timestamp": 1760000000}} | {
        key: {"parentId": "question", "childrenIds": [], "role": "assistant", "content": said}
        for key, said in zip(keys, answers, strict=True)
    }
    history = {"currentId": [*messages][-1], "messages": messages}
    chat = {"title": "Tea", "history": history, "messages": [question]}
    return {"id": "w1", "created_at": 1760000000, "pinned": True, "chat": chat}


def librechat(asked="Hello", *answers, flat=False):
    replies = [
        {"messageId": f"answer-{n}", "parentMessageId": "question", "isCreatedByUser": False}
        | ({"text": said} if isinstance(said, str) else {"text": "", "content": said})
        for n, said in enumerate(answers)
    ]
    question = {"messageId": "question", "parentMessageId": "0", "isCreatedByUser": True}
    question |= {"text": asked}
    tree = {"messagesTree": [question | {"children": replies}]}
    return {"conversationId": "l1", "title": "Tea"} | (
        {"messages": [question, *replies]} if flat else tree
    )


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, value in files.items():
            archive.writestr(name, value if isinstance(value, bytes) else json.dumps(value))
    return buffer.getvalue()
