"""Each value of each protocol's requests is replaced by others. None may crash the server."""

import copy
import json

import pytest

ODD = [None, True, -1, 2**70, "", "\0\ud800", "x" * 1500, [], [[]], [{}], {}, {"\0": []}]
PICTURE = "data:image/png;base64,AAAA"
CALL = {"id": "c", "type": "function", "function": {"name": "t", "arguments": "{}"}}
HELLO = {"id": "m", "role": "user", "content": [{"type": "text", "text": "Hi"}]}
FILE = {"type": "file", "mimeType": "text/plain", "data": "AAAA", "metadata": {"filename": "a"}}
RESUME = {"interruptId": "{request}", "status": "resolved", "payload": {"editedArgs": {}}}
DECISION = {"type": "edit", "edited_action": {"args": {}}}
FIRST = {"checkpoint_id": "00000000-0000-0000-0000-000000000000", "checkpoint_ns": ""}
ITEM = {"namespace": ["n"], "key": "k"}
THREAD = "/langgraph/threads/{chat}"

REQUESTS = {
    "POST /api/v1/tokens/": {"external_id": "a", "agents": ["scripted"], "ttl_seconds": 5},
    "POST /v1/chat/completions": {
        "model": "scripted",
        "user": "u",
        "stream_options": {"include_usage": True},
        "messages": [
            {"role": "assistant", "content": None, "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "c", "content": "r"},
            {"role": "user", "content": [{"type": "image_url", "image_url": {"url": PICTURE}}]},
        ],
    },
    "POST /v1/responses": {
        "model": "scripted",
        "truncation": "auto",
        "input": [
            {"type": "item_reference", "id": "msg_{request}"},
            {
                "type": "mcp_approval_response",
                "approval_request_id": "mcpr_{request}",
                "approve": True,
            },
            {
                "role": "user",
                "content": [{"type": "input_file", "filename": "a", "file_data": PICTURE}],
            },
        ],
    },
    "POST /ag-ui/scripted": {
        "threadId": "t",
        "runId": "r",
        "messages": [HELLO],
        "state": {},
        "forwardedProps": {},
        "context": [{"description": "d", "value": "v"}],
    },
    "POST /ag-ui/counter": {"threadId": "{chat}", "runId": "r", "messages": [], "resume": [RESUME]},
    "POST /langgraph/runs": {
        "assistant_id": "scripted",
        "input": {"messages": [{"id": "m", "type": "human", "content": [FILE]}]},
        "config": {"configurable": {}},
        "context": {},
        "metadata": {},
        "stream_mode": ["values"],
        "checkpoint": FIRST,
    },
    f"POST {THREAD}/runs": {
        "assistant_id": "scripted",
        "command": {"resume": {"decisions": [DECISION]}, "goto": None},
    },
    f"POST {THREAD}/state": {"values": {"messages": [["ai", "a"]], "a": 1}, "checkpoint": FIRST},
    f"POST {THREAD}/history": {"limit": 1, "before": FIRST, "metadata": {}, "select": ["next"]},
    "POST /langgraph/threads": {"thread_id": "t", "metadata": {"graph_id": "a"}, "ttl": {"ttl": 5}},
    "POST /langgraph/threads/search": {"ids": ["t"], "metadata": {}, "status": "idle", "offset": 0},
    "POST /langgraph/runs/cancel": {"thread_id": "t", "run_ids": ["{request}"]},
    "POST /langgraph/assistants": {
        "graph_id": "scripted",
        "name": "n",
        "config": {"configurable": {}},
    },
    "POST /langgraph/assistants/search": {"graph_id": "scripted", "name": "n", "sort_by": "name"},
    "POST /langgraph/runs/crons": {
        "assistant_id": "scripted",
        "schedule": "0 0 1 1 *",
        "timezone": "UTC",
        "input": {"messages": ["Hi"]},
    },
    "PUT /langgraph/store/items": ITEM | {"value": {"a": "b"}, "index": ["a"], "ttl": 5},
    "DELETE /langgraph/store/items": ITEM,
    "POST /langgraph/store/items/search": {"namespace_prefix": ["n"], "filter": {"a": {"$gt": 1}}},
    "POST /langgraph/store/namespaces": {"prefix": ["n"], "suffix": ["n"], "max_depth": 1},
}


def variations(value):
    yield from ODD
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for other in variations(value[key]):
                (changed := copy.copy(value))[key] = other
                yield changed


@pytest.mark.slow
@pytest.mark.parametrize("route", REQUESTS)
def test_no_value_gets_a_server_error(team, route):
    (chat := team.service.chat()).say([["close_account"]])
    request = team.service.pending()[0]["id"]
    method, path = route.replace("{chat}", chat.id).split()
    crashes = {}
    for body in variations(REQUESTS[route]):
        text = json.dumps(body).replace("{chat}", chat.id).replace("{request}", request)
        try:
            assert team.service.request(method, path, text.encode()).status_code < 500
        except Exception as error:
            crashes[repr(error)[:200]] = text.replace("x" * 1500, "xxx")
    assert crashes == {}


@pytest.mark.parametrize(
    "path",
    [
        "/langgraph/store/items?namespace=%00&key=%00",
        "/langgraph/threads/%00",
        "/langgraph/assistants/%00",
        "/langgraph/assistants/scripted/graph?xray=²",
        f"{THREAD}/state/%00",
        f"{THREAD}/history?limit=x",
        f"{THREAD}/runs?select=nothing&status=x",
        f"{THREAD}/runs/{{run}}/stream?stream_mode=[5]",
    ],
)
def test_a_bad_address_is_refused(user, chat, path):
    path = path.format(chat=chat.id, run=chat.say("Hi")["id"])
    refused = user.request("GET", path)
    assert (refused.status_code in {404, 422}, type(refused.json()["detail"])) == (True, str)
