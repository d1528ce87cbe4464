"""A product's own users, and their tokens."""

import io
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import IntegrityError

from agentstate import Agent, ToolContext, tool
from agentstate.accounts import keys, passwords
from agentstate.core import environment
from agentstate.core.refusals import NotAllowed
from tests.support.agents import follow_script
from tests.support.people import Team
from tests.support.provider import Says
from tests.support.traces import traces


def status(person, path="agents/", method="GET", body=None, **headers):
    return person.request(method, path, body, headers).status_code


def test_the_same_id_is_the_same_person_only_within_one_organisation(team):
    team.customer("ana").chat().say("Hello")
    assert len(team.customer("ana").chats()) == 1
    for other in (team.customer("Ana"), team.customer("ana "), Team().customer("ana")):
        assert other.chats() == []


def test_a_customer_with_a_members_name_is_not_that_member(team, user):
    user.chat()
    assert team.customer(user.name).chats() == []


def test_first_requests_at_once_make_one_person(team):
    service = team.service
    with ThreadPoolExecutor(6) as threads:
        made = threads.map(lambda _: service.post("tokens/", external_id="ana"), range(6))
    assert len({token["user"] for token in made}) == 1


def test_a_tool_and_a_step_are_told_the_products_id(team, user, load):
    @tool(effect="read")
    def who(ctx: ToolContext) -> list:
        return [ctx.external_id]

    name = load(Agent("curious", step=follow_script, tools=[who], show_customers=["calls"]))
    for person, known_as in [(team.customer("auth0|a/b"), "auth0|a/b"), (user, None)]:
        (chat := person.chat(name)).say([["who"]])
        assert json.loads(chat.results()[0][1]) == [known_as]


def test_only_a_service_key_acting_as_itself_makes_tokens(team, admin, user):
    body = {"external_id": "ana"}
    assert status(admin, "tokens/", "POST", body) == 403
    assert status(team.customer(), "tokens/", "POST", body) == 403
    assert status(team.service, "tokens/", "POST", body, **{"Agentstate-User": user.name}) == 403
    assert status(team.customer(), **{"Agentstate-User": user.name}) == 403


@pytest.mark.parametrize(
    ("given", "field"),
    [
        ({"external_id": ""}, "external_id"),
        ({"external_id": "x" * 256}, "external_id"),
        ({"external_id": "a\nb"}, "external_id"),
        ({"agents": ["nobody"]}, "agents"),
        ({"ttl_seconds": 86_401}, "ttl_seconds"),
    ],
)
def test_bad_terms_are_named(team, given, field):
    refused = team.service.request("POST", "tokens/", {"external_id": "x" * 255} | given)
    assert (refused.status_code, [*refused.json()["fields"]]) == (400, [field])


def test_a_token_reaches_only_its_agents(team, bank):
    (chat := team.customer().chat("scripted")).say([["close_account"]])
    narrow = team.customer(agents=["counter"])
    assert [agent["name"] for agent in narrow.all("agents/")] == ["counter"]
    assert status(narrow, "conversations/", "POST", {"agent": "scripted"}) == 403
    assert status(narrow, f"{chat.path}messages/", "POST", {"content": "Hi"}) == 403
    assert narrow.decide(narrow.pending()[0]).status_code == 403
    assert status(narrow, "/v1/responses", "POST", {"model": "scripted", "input": "Hi"}) == 404
    assert status(narrow, "/ag-ui/scripted", "POST", {}) == 404
    assert status(narrow, "/langgraph/runs", "POST", {"assistant_id": "scripted"}) == 404
    assert team.customer(agents=[]).all("agents/") == []
    assert (narrow.chat("counter").say("1")["status"], bank.payments) == ("completed", [])


def test_a_customer_cannot_reach_members_reviewers_or_an_agents_insides(team, user):
    (chat := (customer := team.customer()).chat()).say("Hello")
    at = f"{chat.path}checkpoints/{chat.messages()[0]['checkpoint']}/"
    closed = [
        "approvals/",
        "calls/",
        "schedules/",
        "hooks/",
        "imports/",
        "members/",
        f"{at}resume/",
    ]
    closed += [f"{chat.path}{part}/" for part in ("shares", "events", "branches")]
    closed += ["/langgraph/runs/crons"]
    assert {path for path in closed if status(customer, path, "POST", {}) != 403} == set()
    assert status(customer, at) == 403
    state = {"values": {"verified": True}}
    assert status(customer, f"/langgraph/threads/{chat.id}/state", "POST", state) == 403
    assert status(customer, "/langgraph/assistants", "POST", {"graph_id": "scripted"}) == 403


def test_the_organisations_memories_are_not_a_customers(team, admin, user, provider):
    admin.post("memories/", text="Our margin on boots is 60%.", subject="organisation")
    admin.post("memories/", text="Boots ship on Fridays.", subject="agent", agent="modelled")
    (customer := team.customer()).post("memories/", text="I wear boots in size 44.")
    assert [memory["text"] for memory in customer.all("memories/")] == ["I wear boots in size 44."]
    assert len(customer.recall("boots")["results"]) == 1
    for person in (user, customer):
        provider.script.append(Says(calls=[("c", "recall", {"query": "margin on boots"})]))
        person.chat("modelled").say("Tell me about boots")
        told = json.dumps(provider.requests[-1])
        assert ("is 60%" in told, "Fridays" in told) == (person is user, True)


def test_a_token_ends_with_its_time_its_key_or_its_customer(team, admin, travel):
    brief, removed, other = (
        team.customer("a", ttl_seconds=60),
        team.customer("b"),
        team.customer("c"),
    )
    admin.post(f"members/{removed.name}/removal/")
    travel(seconds=61)
    assert [status(person) for person in (brief, removed, other)] == [401, 401, 200]
    assert status(team.service, "tokens/", "POST", {"external_id": "b"}) == 403
    with team.scope():
        keys.revoke_key(team.service.member.keys.get(), by=admin.member)
    assert status(other) == 401


@pytest.mark.parametrize("spoil", [lambda key: key[:-9], lambda key: "ast_", lambda key: "ast_é"])
def test_a_token_that_was_changed_is_wrong(team, spoil):
    customer = team.customer()
    customer.key = spoil(customer.key)
    assert status(customer) == 401


def test_a_customer_never_gets_a_way_to_sign_in(team, admin):
    member = team.customer().member
    page = f"/settings/members/{member.pk}/"
    assert admin.browser.post(f"{page}link/").status_code == 403
    admin.submit(page, role="admin")
    with team.scope():
        member.refresh_from_db()
        assert (member.role, member.has_usable_password()) == ("user", False)
        with pytest.raises(NotAllowed):
            passwords.link_for(member, by=None)
        with pytest.raises(NotAllowed):
            keys.create_key(member, label="", by=None)
    member.set_password("a long password")
    with pytest.raises(IntegrityError, match="customer_never_signs_in"), team.scope():
        member.save()


def test_admins_find_customers_apart_from_members(team, admin):
    ana, _ = team.customer("<b>ana</b>"), team.customer("bo")
    assert ana.name not in admin.page("/settings/members/")
    found = admin.page("/settings/customers/?q=ANA")
    assert ("&lt;b&gt;ana" in found, ">bo<" in found) == (True, False)


def test_a_customer_has_their_download_and_can_be_erased(team, superuser, installed):
    mark = f"zebra{team.organisation.pk}z"
    (customer := team.customer(mark)).chat().say([["refund", {"order": "1"}]])
    with zipfile.ZipFile(io.BytesIO(customer.download("members/me/data/"))) as archive:
        assert json.loads(archive.read("account.json"))["external_id"] == mark
    team.service.post(f"members/{customer.name}/erasure/")
    assert (status(customer), traces(superuser, installed, mark)) == (401, [])
    assert team.customer(mark).chats() == []
    assert status(customer) == 401


def test_each_customer_has_a_rate_of_their_own(team, settings, mid_minute):
    greedy, again, other = team.customer("a"), team.customer("a"), team.customer("b")
    settings(AGENTSTATE_MAX_CUSTOMER_REQUESTS=2)
    assert [status(person) for person in (greedy, again, greedy, other)] == [200, 200, 429, 200]
    refused = greedy.request("GET", "/v1/models")
    assert (refused["Retry-After"], refused.json()["error"]["type"]) == ("30", "rate_limit_error")


def test_only_listed_origins_may_call_and_only_the_apis(user, settings):
    settings(CORS_ALLOWED_ORIGINS=[shop := environment.origin("HTTPS://Shop.example:443/")])

    def allowed(path, origin):
        asking = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        answer = user.request("OPTIONS", path, headers=asking)
        assert "Access-Control-Allow-Credentials" not in answer
        return answer.get("Access-Control-Allow-Origin")

    for path in ("/api/v1/agents/", "/v1/models", "/ag-ui/scripted", "/langgraph/info"):
        assert (allowed(path, shop), allowed(path, f"{shop}.net")) == ("https://shop.example", None)
    assert allowed("/chats/", shop) is None
