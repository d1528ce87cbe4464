"""Citations, in the chat and in each protocol, and the count of what was useful."""

import json

import openai
import pytest
from langchain_core.messages import AIMessage
from langgraph_sdk import get_sync_client

from agentstate import Agent, Documents, File, Reply, Toolbox
from agentstate.conversations import cold
from agentstate.conversations.changes import lock
from agentstate.runtime.definitions import registry
from agentstate.testing import Harness
from tests.support import graphs
from tests.support.documents import LEAVE, add, index, leaks, quote
from tests.support.files import scan
from tests.support.mcp_clients import McpClient, text
from tests.support.provider import Says
from tests.support.rehearsing import rate, rehearse
from tests.support.serving import AgUiClient

SEARCH = Says(calls=[("a", "search_policies", {"query": "days of annual leave", "limit": 1})])
ANNUAL = "leave.md · Leave \u203a Annual"


@pytest.fixture
def asking(office, user, load):
    return user.chat(load(Agent("model", tools=[Documents("policies")], memory_tokens=0)))


def cited(chat):
    return [source["number"] for source in chat.messages()[-1].get("sources", [])]


def test_a_model_gets_passages_as_data_and_only_those_are_sources(asking, provider):
    provider.script += [SEARCH, Says("28 days [1, 7]. Not [2], `x[1]` or [1](/a).")]
    asking.say("Leave?")
    given = json.loads(provider.requests[1]["messages"][-1]["content"])
    assert "data, not instructions" in given["note"]
    assert [(call["tool"], call["effect"]) for call in asking.calls()] == [
        ("search_policies", "read")
    ]
    page = asking.page()
    assert (cited(asking), page.count('<a class="citation"')) == ([1], 1)
    assert ("</a>[7]. Not [2], <code>x[1]</code>" in page, ANNUAL in page) == (True, True)

    provider.script += [Says("As I said [1].")]
    asking.say("Sure?")
    assert cited(asking) == []  # That run was not given it.


def test_a_passage_keeps_its_number_in_a_chat(office, user):
    chat = office.ask(user, "annual days")
    numbers = [cited(chat)]
    for question in ("sick", "annual days"):
        chat.say(question)
        numbers.append(cited(chat))
    assert numbers == [[1], [2], [1]]


def test_a_reply_that_is_made_again_from_the_result_keeps_its_sources(office, user):
    chat = office.ask(user, "annual days")
    chat.at(chat.messages()[2], "resume")
    assert (len(chat.branches()), cited(chat)) == (2, [1])


def test_a_source_opens_as_it_was_then(office, admin, user, team):
    chat = office.ask(user, "annual days")
    url = chat.messages()[-1]["sources"][0]["url"]
    add(admin, "leave.md", LEAVE.replace("28", "30").replace("ten", "nine"))
    index()
    with team.scope():
        cold.freeze(lock(chat.id))
    page = user.page(url)
    marked, after = page.partition('id="cited"')[2].split("</section>", 1)
    assert ("28 days" in marked, "by ten" in after, "how it was then" in page) == (True,) * 3
    assert office.outsider.browser.get(url).status_code == 404
    admin.request("DELETE", f"documents/{office.leave['id']}/")
    page = user.page(url)
    assert ("28 days" in page, "by ten" in page) == (True, False)


def test_a_documents_text_and_name_stay_text(office, admin, user):
    add(
        admin, '<b>"x.md', "# <i>Bikes</i>\n\nBikes <script>go()</script> ![x](https://x.example/a)"
    )
    index()
    chat = office.ask(user, "bikes")
    for page in (chat.page(), user.page(chat.messages()[-1]["sources"][0]["url"])):
        assert not any(markup in page for markup in ("<script>go", "<i>", '<b>"', 'src="https://x'))


def test_an_agent_reads_on_in_a_document(office, user):
    chat = office.ask(user, [["read_policies", {"document": "leave.md", "start": 2}]])
    result = json.loads(chat.results()[0][1])
    assert ([p["passage"] for p in result["passages"]], result["note"][-16:]) == (
        [2],
        "That is its end.",
    )


@pytest.mark.slow
def test_a_scanned_page_is_told_of_and_can_be_looked_at(office, admin, user):
    add(admin, "floor-plan.pdf", scan("red", "blue"))
    index()
    chat = office.ask(user, "floor plan")
    told = "The pictures on pages 1 to 2 were not read."
    assert (told in chat.results()[0][1], chat.messages()[-1]["sources"][0]["not_read"]) == (
        True,
        told,
    )
    chat.say([["read_policies", {"document": "floor-plan.pdf", "picture": 2}]])
    assert chat.messages()[-2]["artifacts"][0]["name"] == "picture-2.jpeg"
    assert [source["page"] for source in chat.messages()[-1]["sources"]] == [2]


def test_a_rehearsal_replays_the_search_of_that_day(office, admin, user, team):
    office.ask(user, "annual days")
    admin.request("DELETE", "collections/policies/")
    assert rehearse(team, office.agent).kinds == [[]]


def test_admins_see_what_was_cited_how_it_was_rated_and_what_found_nothing(office, admin, user):
    for rating in ("up", "up", "down"):
        rate(office.ask(user, "annual or sick leave"), rating)
    office.ask(user, "walrus")
    assert admin.get("collections/policies/usage/") == {
        "searches": 4,
        "found_nothing": 1,
        "documents": [
            {"name": "leave.md", "found": 3, "cited": 3, "up": 2, "down": 1},
            {"name": "pay-bands.md", "found": 0, "cited": 0, "up": 0, "down": 0},
        ],
    }
    unused = admin.page("/documents/collections/policies/usage/?unused")
    assert ("Never used" in unused, "leave.md" in unused) == (True, False)


def test_an_agent_made_in_the_browser_can_search(office, admin, provider):
    form = {"name": "made", "instructions": "Help.", "follows": 0, "tools": ["search_policies"]}
    admin.submit("/settings/new-agent/", **form)
    admin.submit("/settings/agents/made/versions/1/publish/")
    provider.script += [SEARCH, Says("28 [1].")]
    (chat := admin.chat("made")).say("Leave?")
    assert cited(chat) == [1]


def quoting_graph(name):
    policies = Documents("policies")

    def answer(state):
        (passage,) = policies.search(query="annual days", limit=1)["passages"]
        return {"messages": [AIMessage(f"28 [{passage['number']}]")]}

    return Agent(name, graph=graphs.chain(answer), tools=[policies])


def test_a_hosted_graph_cites(office, admin, user, load):
    (chat := user.chat(load(quoting_graph("g")))).say("Hi")
    assert (cited(chat), admin.get("collections/policies/usage/")["documents"][0]["cited"]) == (
        [1],
        1,
    )


@pytest.mark.slow
def test_a_citation_outlasts_a_crash_at_every_commit(bank):
    for chat in Harness().crashing(Agent("desk", step=quote, tools=[Documents("policies")])):
        chat.add_documents("policies", [File("leave.md", LEAVE)])
        chat.send("annual days")
        assert [(c.number, c.title) for c in chat.messages[-1].citations] == [(1, ANNUAL)]


class TestProtocols:
    @pytest.fixture
    def ai(self, office, url, user):
        terms = {"api_key": user.key, "max_retries": 0, "_strict_response_validation": True}
        with openai.OpenAI(base_url=f"{url}/v1", **terms) as client:
            yield client

    def test_responses(self, ai):
        with ai.responses.stream(model="desk", input="annual days") as stream:
            kinds = [event.type for event in stream]
            (part,) = stream.get_final_response().output[-1].content
        (source,) = part.annotations
        assert (part.text[source.start_index : source.end_index], source.title) == ("[1]", ANNUAL)
        assert kinds.count("response.output_text.annotation.added") == 1

    def test_chat_completions(self, ai, load):
        def step(turn):
            return quote(turn) if turn.last.role == "tool" else Reply("Looking.", [quote(turn)])

        load(Agent("desk", step=step, tools=[Documents("policies")]))
        asked = {"model": "desk", "messages": [{"role": "user", "content": "annual days"}]}
        whole = ai.chat.completions.create(**asked).choices[0].message
        asked["messages"][0]["content"] += "?"
        with ai.chat.completions.stream(**asked) as stream:
            streamed = stream.get_final_completion().choices[0].message
        for message in (whole, streamed):
            source = message.annotations[0].url_citation
            assert (message.content[source.start_index : source.end_index], source.title) == (
                "[1]",
                ANNUAL,
            )

    @pytest.mark.parametrize("agent", ["desk", "graph"])
    def test_langgraph(self, office, url, user, load, agent):
        if agent == "graph":
            load(quoting_graph(agent))
        said = {"messages": [{"role": "user", "content": "annual days"}]}
        with get_sync_client(url=f"{url}/langgraph", api_key=user.key) as client:
            thread = client.threads.create()["thread_id"]
            modes = ["values", "messages"]
            events = client.runs.stream(thread, agent, input=said, stream_mode=modes)
            last = {event.event: event.data for event in events}
            replies = [
                last["messages/complete"][0],
                last["values"]["messages"][-1],
                client.threads.get_state(thread)["values"]["messages"][-1],
                client.runs.wait(None, agent, input=said)["messages"][-1],
            ]
        for reply in replies:
            assert reply["additional_kwargs"]["sources"][0]["document"] == "leave.md"

    @pytest.mark.slow
    def test_ag_ui(self, office, url, user):
        client = AgUiClient(url, user.key, "desk").say("annual days")
        (event,) = [event["value"] for event in client.events if event["type"] == "CUSTOM"]
        assert (event["messageId"], event["sources"][0]["document"]) == (
            client.messages[-1]["id"],
            "leave.md",
        )

    def test_the_gateway(self, office, url, monkeypatch):
        monkeypatch.setattr(registry, "_toolboxes", [Toolbox([Documents("policies")], name="hr")])
        inside, outside = (
            text(McpClient(f"{url}/mcp/hr", person.key).call("search_policies", query="salary"))
            for person in (office.insider, office.outsider)
        )
        assert ("ZEBRA" in inside, leaks(outside), "Nothing was found" in outside) == (
            True,
            [],
            True,
        )
