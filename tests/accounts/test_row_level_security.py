"""Promise 4: PostgreSQL keeps tenants and users apart, even where a view forgets its filter."""

import re
import uuid
from contextlib import suppress

import psycopg
import pytest
from django.db import ProgrammingError, connection
from django.urls import URLResolver, get_resolver

from agentstate.accounts import groups, scope
from agentstate.accounts.apps import refuse_unconfined_role
from agentstate.accounts.models import Member
from agentstate.approvals import rules
from agentstate.approvals.models import Webhook
from agentstate.audit import chain
from agentstate.audit.models import Event
from agentstate.conversations.models import Conversation
from agentstate.documents import indexing
from agentstate.jobs.models import Job
from agentstate.runtime.models import ChatSet, Undo
from tests.support import documents, jobs
from tests.support.agents import scripted
from tests.support.doors import at, do
from tests.support.gateway import add_server, allow_client, call_through_gateway
from tests.support.people import Team, deliver
from tests.support.rehearsing import rate, rehearse
from tests.support.schema import tables

SECRET = "xyzzyzork"
USER_SCHEMA = "urn:ietf:params:scim:schemas:core:2.0:User"
SCIM_BODIES = {
    "PUT": {"schemas": [USER_SCHEMA], "userName": "x", "active": False},
    "PATCH": {
        "schemas": ["urn:ietf:params:scim:api:messages:2.0:PatchOp"],
        "Operations": [{"op": "replace", "path": "active", "value": False}],
    },
}
OPEN_TO_ALL = {"metrics", "api/v1/schema/", "sign-out/", "setup/<str:token>/"}
OPEN_TO_ALL |= {"hooks/<uuid:pk>/", "slack/"}  # See test_hooks.py and test_slack.py.
# See test_sign_in.py, and the gateway's test_signing_in.py and test_own_accounts.py.
BEFORE_SIGN_IN = ("sign-in/", "password/", "oauth/", ".well-known/")
OPEN_TO_ALL |= {"account/servers/callback/<slug:issuer>/"}
# They take a thread that is not the member's for a new one. See test_use_stream.py.
ANY_THREAD = ("/commands", "/stream/events")
ONLY_ONES_OWN = {"my-data.zip", "api/v1/members/me/data/"}  # See test_personal_data.py.


def rows_of(table):
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT t::text FROM {table} t")
        return [row for (row,) in cursor.fetchall()]


def routes(patterns=None, prefix=""):
    for pattern in patterns or get_resolver().url_patterns:
        if isinstance(pattern, URLResolver):
            yield from routes(pattern.url_patterns, prefix + str(pattern.pattern))
        else:
            yield prefix + str(pattern.pattern)


@pytest.fixture
def ids(team, user, admin):
    """Something of every kind, with the secret in it. Gives the id for each kind of route."""
    chat = user.chat()
    chat.say([["echo", {"value": SECRET}]])
    file = chat.upload(f"{SECRET}.txt", SECRET.encode())
    job = user.upload("imports/", f"{SECRET}.json", b"[]")
    user.post(f"{chat.path}shares/", holder=team.add("user").name, right="read")
    memory = user.post("memories/", text=SECRET)
    user.put("preferences/colour/", value=SECRET)
    user.post(f"{chat.path}events/", name=SECRET)
    user.chat("modelled").say(SECRET)
    (forgotten := user.chat()).say("A walrus")
    user.post("memories/withdrawn/", checkpoint=(turn := forgotten.messages()[0]["checkpoint"]))
    entry = {"is_head": True, "key": SECRET, "body": 0, "parts": [{"content": ""}]}
    user.post("threads/entries/", thread=SECRET, agent="outside", entries=[entry])
    schedule = user.post("schedules/", agent="scripted", content=SECRET, cron="0 0 1 1 *")
    user.post(f"schedules/{schedule['id']}/run/")
    hook = user.post("hooks/", agent="scripted", content=SECRET)
    deliver(hook, {}, message_id=SECRET)
    user.browser.post("/secrets/", {"name": SECRET, "value": "a token"})
    admin.browser.post("/settings/secrets/", {"name": SECRET, "value": "a token"})
    admin.put("agents/counter/access/", holders=[user.name, "Reviewers"])
    admin.put("agents/counter/memory/", kept=True)
    user.post("/v1/responses", model="scripted", input=SECRET, background=True)
    user.post("/langgraph/threads", thread_id=SECRET, metadata={SECRET: SECRET})
    assistant = user.post("/langgraph/assistants", graph_id="scripted", name=SECRET)
    item = {"namespace": ["n"], "key": "k", "value": {SECRET: SECRET}}
    user.put("/langgraph/store/items", **item)
    run = chat.say([["refund", {"order": SECRET}]])
    rate(chat, comment=SECRET, hand_over=True)
    admin.submit(f"/rehearsals/sets/add/{chat.id}/", name=SECRET)
    admin.submit("/settings/new-agent/", name="nothing", instructions=SECRET, follows=0)
    rehearsal = rehearse(team, scripted).rehearsal
    user.post(f"calls/{(lent := do(user.chat('porter'), at('lend', SECRET)))}/undo/")
    deputy = user.name_deputy(admin)
    standing = admin.post(
        "standing-approvals/", tool="wire", when={SECRET: {"at_most": 1}}, per_day=1
    )
    admin.post(
        "/scim/v2/Users", schemas=[USER_SCHEMA], userName=user.name + "2", displayName=SECRET
    )
    call_through_gateway(user, SECRET, SECRET)
    server, listed = add_server(admin, "whoami")
    admin.post("collections/", name="own")
    admin.put("collections/own/readers/", holders=[user.name])
    document = documents.add(admin, f"{SECRET}.md", SECRET, collection="own")
    indexing.read_queued(team.organisation.pk)
    jobs.cancel_all("indexing")
    with team.scope():
        group = groups.add(SECRET, by=admin.member)
        rules.set_rule(SECRET, by=admin.member)
        webhook = Webhook.objects.create(
            organisation=team.organisation, encrypted_url=SECRET, encrypted_secret=SECRET
        )
        chain.seal(team.organisation.pk)
        Job.objects.update(failures=2)
        found = {
            "jobs": Job.objects.latest("pk").pk,
            "batches": Undo.objects.get().batch,
            "keys": user.member.keys.get().pk,
            "audit": Event.objects.filter(action="tool.called", tool="echo").earliest("pk").pk,
            "groups": group.pk,
            "members": user.member.pk,
            "queues": team.organisation.queues.get().pk,
            "rules": team.organisation.rules.get().pk,
            "webhooks": webhook.pk,
            "sets": ChatSet.objects.get().pk,
            "rehearsals": rehearsal.pk,
        }
    checkpoint, call = chat.messages()[0]["checkpoint"], chat.calls()[0]["id"]
    yield found | {
        **dict.fromkeys(["chats", "conversations", "threads", "add", "remove"], chat.id),
        "assistants": assistant["assistant_id"],
        "subgraphs": "inner",
        "state": uuid.UUID(int=checkpoint),
        "langgraph": "unsupported",
        "checkpoints": checkpoint,
        "turns": turn,
        **dict.fromkeys(["calls", "outcomes"], call),
        **dict.fromkeys(["branches", "against", "earlier", "versions"], 1),
        "runs": run["id"],
        "undos": lent,
        "approvals": user.pending()[0]["id"],
        "export": "json",
        "artifacts": file["id"],
        "imports": job["id"],
        **dict.fromkeys(["memory", "memories"], memory["id"]),
        "preferences": "colour",
        "responses": f"resp_{run['id']}",
        "items": "msg_1",
        **dict.fromkeys(["models", "agents", "ag-ui"], "nothing"),
        **dict.fromkeys(["schedules", "crons"], schedule["id"]),
        "hooks": hook["id"],
        "collections": "own",
        "documents": document["id"],
        "sources": checkpoint,
        "toolboxes": "desk",
        "servers": server,
        "tools": listed,
        "clients": allow_client(user, SECRET + uuid.uuid4().hex),
        "deputies": deputy["id"],
        **dict.fromkeys(["standing", "standing-approvals"], standing["id"]),
        "v2": f"Users/member-{user.member.pk}",
    }
    with team.scope():
        webhook.delete()


def test_every_table_with_tenant_data_has_a_forced_policy(superuser):
    found = tables(superuser)
    assert "conversations_checkpoint" in found
    assert [name for name, forced in found.items() if not forced] == []


def test_with_no_scope_there_are_no_rows(superuser, ids):
    assert {table: rows for table in tables(superuser) if (rows := rows_of(table))} == {}


def test_another_organisation_sees_none_of_the_rows(superuser, team, ids):
    with team.scope():
        ours = {table: set(rows_of(table)) for table in tables(superuser)}
    assert sum(map(bool, ours.values())) > 15
    with Team().scope():
        assert [table for table, rows in ours.items() if rows & set(rows_of(table))] == []


def test_a_second_user_sees_no_private_row(superuser, team, ids):
    with scope.of_member(team.add("user").member):
        leaking = [t for t in tables(superuser) if any(SECRET in row for row in rows_of(t))]
    assert sorted(leaking) == [
        "accounts_group",
        "approvals_rule",
        "runtime_agentversion",
    ]  # Settings.


def test_a_row_cannot_be_written_for_someone_else(team, user):
    for owner in (team.add("user").member, Team().add("user").member):
        with pytest.raises(ProgrammingError, match="row-level"), scope.of_member(user.member):
            Conversation.objects.create(organisation_id=owner.organisation_id, owner=owner)


def test_an_inner_scope_ends_with_its_block_even_after_an_error(team, user):
    stranger = Team().add("user").member
    with scope.of_member(user.member):
        with scope.everywhere():
            assert Member.objects.filter(pk=stranger.pk).exists()
        assert not Member.objects.filter(pk=stranger.pk).exists()
        with suppress(ZeroDivisionError), scope.everywhere():
            raise ZeroDivisionError
        assert not Member.objects.filter(pk=stranger.pk).exists()


def test_a_role_that_bypasses_row_level_security_is_refused(installed):
    class Wrapper:
        connection = psycopg.connect(installed.privileged_url)
        close = connection.close

    with pytest.raises(Exception, match="bypasses row-level security"):
        refuse_unconfined_role(Wrapper)


INTRUDERS = {
    "second user": lambda team: team.add("user"),
    "customer": lambda team: team.customer(),
    "another organisation's admin": lambda team: Team().add("admin"),
    "another organisation's customer": lambda team: Team().customer(),
}


def filled(route, ids):
    """A route with a new kind of id fails here, until `ids` has one."""
    route = route.replace("<int:pk>/<int:count>", "<int:pk>/1")
    return "/" + re.sub(r"([\w-]+)([/.])<[\w:]+>", lambda m: f"{m[1]}{m[2]}{ids[m[1]]}", route)


def everything(team, superuser):
    with team.scope():
        return {table: sorted(rows_of(table)) for table in tables(superuser)}


@pytest.mark.parametrize(
    "who",
    [
        pytest.param(who, marks=[] if who == "second user" else pytest.mark.slow)
        for who in [*INTRUDERS, "nobody"]
    ],
)
def test_no_route_shows_or_changes_what_is_someone_elses(who, team, user, ids, superuser):
    intruder = INTRUDERS.get(who, INTRUDERS["second user"])(team)
    if who == "nobody":
        intruder.key = "wrong"
        intruder.browser.cookies.clear()
    body = {
        "content": "x",
        "checkpoint": ids["checkpoints"],
        "decision": "approve",
        "happened": True,
        "reason": "x",
        "until": "2030-01-01T00:00Z",
    }
    intruder.browser, intruder.key  # noqa: B018  Signing in is not part of the comparison.

    before, tried = everything(team, superuser), 0
    for route in set(routes()) - OPEN_TO_ALL - ONLY_ONES_OWN:
        if route.startswith(BEFORE_SIGN_IN) or (who != "nobody" and route.endswith(ANY_THREAD)):
            continue
        path = filled(route, ids).replace("audit/export.json", "audit/export.csv")
        path = path.replace(f"v1/members/{user.member.pk}", f"v1/members/{user.name}")
        if route.startswith("v1/"):
            path = path.replace(
                f"conversations/{ids['chats']}", f"conversations/conv_{ids['chats']}"
            )
        is_of_something = "<" in route and not route.startswith(("audit/export", "api/v1/pref"))
        for method in ["GET", "POST", "PATCH", "PUT", "DELETE"] if is_of_something else ["GET"]:
            if route.startswith("langgraph/"):  # It refuses a body's unknown fields.
                response = intruder.request(method, path, {"assistant_id": "scripted"})
            elif route.startswith("scim/"):  # It checks the body before it looks for the user.
                response = intruder.request(method, path, SCIM_BODIES.get(method))
            elif route.startswith(("api/", "v1/", "ag-ui/")):
                response = intruder.request(method, path, body)
            elif intruder.member.is_customer:
                continue
            else:
                response = intruder.browser.generic(method, path)
            tried += 1
            assert SECRET.encode() not in b"".join(response), (method, path)
            if who == "nobody":
                assert response.status_code in {302, 401, 405}, (method, path)
            elif is_of_something:
                assert response.status_code in {403, 404, 405}, (method, path)
    assert tried > 150
    assert everything(team, superuser) == before


@pytest.mark.slow
def test_an_auditor_changes_nothing_by_any_route(team, ids, superuser):
    auditor = team.add("auditor")
    team.grant(auditor.member, "default", 5)
    auditor.browser, auditor.key  # noqa: B018  Signing in is not part of the comparison.
    before, statuses = everything(team, superuser), set()
    own = ("keys/", "audit/verify/", "account/", *BEFORE_SIGN_IN)
    for route in set(routes()) - OPEN_TO_ALL:
        is_api = route.startswith(("api/", "v1/", "ag-ui/", "langgraph/", "scim/"))
        for method in [] if route.startswith(own) else ["POST", "PATCH", "PUT", "DELETE"]:
            send = auditor.request if is_api else auditor.browser.generic
            statuses.add(send(method, filled(route, ids)).status_code)
    assert statuses == {403, 405}
    assert everything(team, superuser) == before


@pytest.mark.parametrize("who", INTRUDERS)
def test_no_protocol_reaches_what_a_body_names_of_someone_elses(who, team, user, ids, superuser):
    (intruder := INTRUDERS[who](team)).key  # noqa: B018  Making it is not part of the comparison.
    chat, before = ids["chats"], everything(team, superuser)
    hello = {"role": "user", "content": "Hi"}
    request = ids["approvals"]
    run = {"assistant_id": "scripted", "input": {"messages": [hello]}}
    approval = {"type": "mcp_approval_response", "approve": True}
    resume = [{"interruptId": request, "status": "resolved", "payload": True}]
    refused = [
        ("/v1/responses", {"input": "Hi", "conversation": f"conv_{chat}"}),
        ("/v1/responses", {"input": "Hi", "previous_response_id": ids["responses"]}),
        ("/v1/responses", {"input": [approval | {"approval_request_id": f"mcpr_{request}"}]}),
        ("/ag-ui/scripted", {"threadId": chat, "runId": "r", "messages": [], "resume": resume}),
        ("/langgraph/runs", run | {"assistant_id": ids["assistants"]}),
        ("/langgraph/runs/cancel", {"thread_id": chat, "run_ids": [ids["runs"]]}),
    ]
    for path, body in refused:
        model = {"model": "scripted"} if path.startswith("/v1/") else {}
        assert intruder.request("POST", path, body | model).status_code == 404, (path, body)
    empty = [
        ("threads/search", {}),
        ("threads/search", {"ids": [chat, SECRET]}),
        ("threads/prune", {"thread_ids": [chat, SECRET]}),
        ("runs/cancel", {"run_ids": [ids["runs"]]}),
        *((path, {}) for path in ("assistants/search", "store/items/search", "store/namespaces")),
    ]
    for path, body in empty:
        assert SECRET not in str(intruder.post(f"/langgraph/{path}", **body)), path
    assert everything(team, superuser) == before


class TestWithoutThePolicies:
    """A write names its rows itself, so a role that bypasses the policies harms nobody else."""

    @pytest.fixture
    def bypassing(self, superuser):
        superuser.execute("ALTER ROLE agentstate BYPASSRLS")
        yield lambda table: superuser.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
        superuser.execute("ALTER ROLE agentstate NOBYPASSRLS")

    def test_deleting_a_chat_leaves_the_others_searchable(self, user, bypassing):
        gone, kept = user.chat(), Team().add("user").chat()
        gone.say("One"), kept.say("Two")
        before = bypassing("conversations_passage")
        assert user.request("DELETE", gone.path).status_code == 204
        assert bypassing("conversations_passage") == before - 2

    def test_erasing_a_member_leaves_the_others_events_searchable(
        self, user, admin, team, bypassing
    ):
        for person in (user, admin):
            person.chat().say([["look", {"order": "needle"}]])
        with team.scope():
            chain.erase_content(user.member, by=None)
        of = "audit_searchentry JOIN audit_event e ON e.id = event_id WHERE e.user_id = {}".format
        assert bypassing(of(user.member.pk)) == 0 < bypassing(of(admin.member.pk))
