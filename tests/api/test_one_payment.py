"""A chat begun in each protocol shows in our pages, waits there for a reviewer while everything is
killed, and ends in its own client with one payment."""

import json

import openai
import pytest
from langgraph_sdk import get_sync_client
from playwright.sync_api import expect

from tests.support.bank import Bank
from tests.support.cluster import Cluster
from tests.support.serving import AgUiClient, ChatClient, contents, says

ORDERS = ["completions", "responses", "agui", "langgraph"]


def refund(order):
    return [["refund", {"order": order}]]


@pytest.mark.slow
def test_each_protocol_waits_through_a_kill_and_pays_once(tmp_path, demo_data, browser):
    options = ["--agents", "tests.support.agents", "--demo"]
    with Cluster(tmp_path, *options, copy_of=demo_data, BANK=tmp_path) as cluster:
        key = cluster.key("demo-user")
        ai = openai.OpenAI(base_url=f"{cluster.url}/v1", api_key=key)
        chat, ag_ui = (
            ChatClient(ai, "scripted", stream=True),
            AgUiClient(cluster.url, key, "scripted"),
        )
        sdk = get_sync_client(url=f"{cluster.url}/langgraph", api_key=key)
        thread = sdk.threads.create()["thread_id"]

        response = ai.responses.create(model="scripted", input=json.dumps(refund("responses")))
        waiting = [
            chat.say(refund("completions")),
            response.output_text,
            ag_ui.say(refund("agui")).interrupts[0]["message"],
            sdk.runs.wait(thread, "scripted", input=says(refund("langgraph")))["__interrupt__"][0][
                "value"
            ]["url"],
        ]
        page = browser.sign_in(cluster, "demo-user")
        for order in ORDERS:
            page.locator("#sidebar").get_by_role("link", name=f'"{order}"').click()
            expect(page.get_by_role("main")).to_contain_text(order)
            expect(page.get_by_role("main")).to_contain_text("Waiting for")
        reviewer = browser.sign_in(cluster, "demo-reviewer")

        cluster.kill_everything()
        cluster.start()
        assert Bank(tmp_path).payments == []
        for words in waiting:
            reviewer.goto(words.split()[-1])
            reviewer.get_by_role("button", name="Approve").click()
            expect(reviewer.get_by_role("main")).to_contain_text("You approved refund")

        *_, last = ai.responses.retrieve(response.id, stream=True)
        endings = [
            chat.again(),
            last.response.output_text,
            ag_ui.resume().texts[-1],
            contents(sdk.runs.join(thread, sdk.runs.list(thread)[0]["run_id"]))[-1],
        ]
        assert [ending[-5:] for ending in endings] == ["Done."] * 4
        assert sorted(Bank(tmp_path).payments) == sorted((order, "59") for order in ORDERS)
        assert len(cluster.api("demo-user").all("conversations/")) == 4
