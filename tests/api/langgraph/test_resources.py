"""Assistants, crons and the store under /langgraph."""

import json

import pytest
from langgraph_sdk import errors

from tests.support.serving import contents, says


def test_each_agent_is_an_assistant_by_its_name_or_id(sdk, user):
    (found,) = sdk.assistants.search(graph_id="graph")
    assert sdk.assistants.get("graph") == sdk.assistants.get(found["assistant_id"]) == found
    assert sdk.assistants.count() == len(user.all("agents/"))
    assert "follow_script" in [node["id"] for node in sdk.assistants.get_graph("graph")["nodes"]]
    assert "tools" in [node["id"] for node in sdk.assistants.get_graph("model")["nodes"]]
    assert "topic" in sdk.assistants.get_schemas("graph")["input_schema"]["properties"]
    assert (sdk.assistants.get_subgraphs("graph"), user.get("/langgraph/info")["ok"]) == ({}, True)
    with pytest.raises(errors.PermissionDeniedError, match="in its code"):
        sdk.assistants.delete("graph")


def test_a_saved_assistant_gives_its_runs_the_context_of_its_version(sdk, thread):
    name = sdk.assistants.create("contextual", context={"a": 1, "b": 1}, name="Mine")[
        "assistant_id"
    ]

    def told(**asked):
        found = json.loads(contents(sdk.runs.wait(thread, name, input=says("Hi"), **asked))[-1])
        return found["a"], found.get("b")

    assert told(context={"b": 2}) == (1, 2)
    assert (sdk.assistants.update(name, context={"a": 3})["version"], told()) == (2, (3, None))
    assert (sdk.assistants.set_latest(name, 1)["name"], told()) == ("Mine", (1, 1))
    assert [version["version"] for version in sdk.assistants.get_versions(name)] == [2, 1]
    assert sdk.threads.search(metadata={"assistant_id": name})[0]["thread_id"] == thread
    assert (
        sdk.assistants.create("function", assistant_id=name, if_exists="do_nothing")["name"]
        == "Mine"
    )
    sdk.assistants.delete(name)
    assert sdk.assistants.search(name="mine") == []


def test_an_assistant_goes_with_the_right_to_its_agent(sdk, admin):
    name = sdk.assistants.create("function")["assistant_id"]
    admin.put("agents/function/access/", holders=[admin.name])
    for closed in (name, "function"):
        with pytest.raises(errors.NotFoundError):
            sdk.runs.create(None, closed, input=says("Hi"))
    assert sdk.assistants.search(graph_id="function") == []


def test_a_cron_is_a_schedule(sdk, user):
    cron = sdk.crons.create(
        "function", schedule="0 9 * * *", input=says("Report"), timezone="Asia/Tokyo"
    )
    assert cron["next_run_date"].endswith("T00:00:00Z")
    sdk.crons.update(cron["cron_id"], enabled=False, input=says("Other"))
    (schedule,) = user.all("schedules/")
    assert (schedule["status"], schedule["content"]) == ("paused", "Other")
    assert (sdk.crons.search(enabled=True), sdk.crons.count(assistant_id="function")) == ([], 1)
    with pytest.raises(errors.UnprocessableEntityError, match="'metadata' is not supported"):
        sdk.crons.update(cron["cron_id"], metadata={"a": 1})
    sdk.crons.delete(cron["cron_id"])
    assert user.all("schedules/") == []


def test_the_store_is_the_one_that_graphs_and_the_client_have(sdk, user):
    sdk.store.put_item(["notes", "home"], "a", {"text": "A walrus", "n": 1})
    sdk.store.put_item(["notes", "work"], "b", {"text": "A budget", "n": 2}, index=["text"], ttl=5)
    (got,) = user.post(
        "store/", operations=[{"do": "get", "namespace": ["notes", "home"], "key": "a"}]
    )["results"]
    assert sdk.store.get_item(["notes", "home"], "a") == got
    assert sdk.store.search_items(["notes"], query="walrus")["items"][0]["key"] == "a"
    assert [
        item["key"] for item in sdk.store.search_items([], filter={"n": {"$gt": 1}})["items"]
    ] == ["b"]
    assert sdk.store.list_namespaces(suffix=["work"]) == {"namespaces": [["notes", "work"]]}
    sdk.store.delete_item(["notes", "home"], "a")
    assert sdk.store.get_item(["notes", "home"], "a") is None
