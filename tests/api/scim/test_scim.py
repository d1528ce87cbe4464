"""SCIM, with scim2-tester and with requests in the shapes that Okta and Entra send."""

import uuid
from urllib.parse import quote

import httpx2
import pytest
from scim2_client.engines.httpx2 import SyncSCIMClient
from scim2_tester import Status, check_server

from agentstate.accounts import keys, members, passwords
from tests.support.people import Person, Team
from tests.support.traces import traces

CORE = "urn:ietf:params:scim:schemas:core:2.0:"
ENTERPRISE = "urn:ietf:params:scim:schemas:extension:enterprise:2.0:User"


class Provider:
    def __init__(self, admin):
        self.admin = admin

    def send(self, method, path, body=None):
        return self.admin.request(
            method, f"/scim/v2/{path}", body, {"Accept": "application/scim+json"}
        )

    def add(self, name=None, **more):
        name = name or f"{uuid.uuid4().hex[:8]}@corp.local"
        emails = [{"value": name, "type": "work", "primary": True}]
        body = {
            "schemas": [f"{CORE}User", ENTERPRISE],
            "userName": name,
            "emails": emails,
            "active": True,
        }
        return self.admin.post("/scim/v2/Users", **body | more)

    def patch(self, resource, *operations):
        body = {
            "schemas": ["urn:ietf:params:scim:api:messages:2.0:PatchOp"],
            "Operations": operations,
        }
        return self.send("PATCH", f"{resource['meta']['resourceType']}s/{resource['id']}", body)

    def find(self, path, condition):
        return self.send("GET", f"{path}?filter={quote(condition)}&startIndex=1&count=100").json()[
            "Resources"
        ]

    def person(self, resource):
        with self.admin.team.scope():
            member = self.admin.team.organisation.members.get(pk=resource["id"].split("-")[1])
        return Person(self.admin.team, member)

    def facts(self, resource):
        member = self.person(resource).member
        with self.admin.team.scope():
            return member.email, members.group_titles(member), members.manager_name(member)


@pytest.fixture
def idp(admin):
    return Provider(admin)


@pytest.mark.slow
def test_scim2_tester_passes(served, admin, settings):
    settings(AGENTSTATE_URL=served)
    headers = {"Authorization": f"Bearer {admin.key}"}
    with httpx2.Client(base_url=f"{served}/scim/v2", headers=headers, trust_env=False) as http:
        results = check_server(SyncSCIMClient(http), seed=1)
    assert [
        (result.title, result.reason)
        for result in results
        if result.status not in {Status.SUCCESS, Status.SKIPPED}
    ] == []
    assert sum(result.status == Status.SUCCESS for result in results) > 60


@pytest.mark.parametrize(
    "deactivation",
    [
        {"op": "replace", "value": {"active": False}},
        {"op": "Replace", "path": "active", "value": "False"},
        None,
    ],
)
def test_whoever_is_removed_there_loses_their_sign_in_keys_and_runs(
    deactivation, idp, user, reviewer
):
    user.chat().say([["refund", {"order": "1"}]])
    user.page("/")
    (found,) = idp.find("Users", f'userName eq "{user.name.upper()}"')
    answer = (
        idp.patch(found, deactivation)
        if deactivation
        else idp.send("DELETE", f"Users/{found['id']}")
    )
    assert answer.status_code == 204
    assert (user.request("GET", "agents/").status_code, user.browser.get("/").status_code) == (
        401,
        302,
    )
    assert reviewer.pending() == []
    assert [left["active"] for left in idp.find("Users", f'id eq "{found["id"]}"')] == [
        False
    ] * bool(deactivation)


def test_oktas_requests(idp):
    ann = idp.add(
        password="placeholder",
        groups=[],
        locale="en-US",
        externalId="00u1",
        **{ENTERPRISE: {"manager": {"value": "00u2"}}},
    )
    assert (ann["id"], idp.facts(ann)[2]) == (
        idp.find("Users", 'externalId eq "00u1"')[0]["id"],
        None,
    )
    assert not idp.person(ann).member.has_usable_password()
    boss = idp.add(externalId="00u2")
    assert idp.facts(ann)[2] == idp.person(boss).name
    changed = ann | {
        "userName": "new@corp.local",
        "emails": [{"value": "new@corp.local", "primary": True}],
        "groups": [],
    }
    assert idp.send("PUT", f"Users/{ann['id']}", changed).json()["userName"] == "new@corp.local"
    group = idp.admin.post(
        "/scim/v2/Groups", schemas=[f"{CORE}Group"], displayName="Sales", members=[]
    )
    idp.patch(group, {"op": "replace", "value": {"id": group["id"], "displayName": "Finance"}})
    idp.patch(
        group, {"op": "add", "path": "members", "value": [{"value": ann["id"], "display": "ann"}]}
    )
    assert idp.facts(ann) == ("new@corp.local", ["Finance"], idp.person(boss).name)
    idp.patch(group, {"op": "remove", "path": f'members[value eq "{ann["id"]}"]'})
    assert idp.facts(ann)[1] == []


def test_entras_requests(idp):
    ann, boss = idp.add(emails=[], roles=[], meta={"resourceType": "User"}), idp.add()
    answer = idp.patch(
        ann,
        {"op": "Add", "path": f"{ENTERPRISE}:manager", "value": boss["id"]},
        {"op": "Replace", "path": 'emails[type eq "work"].value', "value": "ann@corp.local"},
        {"op": "Add", "path": 'phoneNumbers[type eq "work"].value', "value": "555"},
        {"op": "replace", "value": {"name.givenName": "Ann", f"{ENTERPRISE}:department": "IT"}},
    )
    assert answer.status_code == 204, answer.content
    schemas = [
        f"{CORE}Group",
        "http://schemas.microsoft.com/2006/11/ResourceManagement/ADSCIM/2.0/Group",
    ]
    group = idp.admin.post("/scim/v2/Groups", schemas=schemas, displayName="IT", externalId="8aa1")
    idp.patch(
        group,
        {
            "op": "Add",
            "path": "members",
            "value": [{"$ref": None, "value": p["id"]} for p in (ann, boss)],
        },
    )
    idp.patch(
        group, {"op": "Remove", "path": "members", "value": [{"$ref": None, "value": boss["id"]}]}
    )
    assert (idp.facts(ann), idp.facts(boss)[1]) == (
        ("ann@corp.local", ["IT"], idp.person(boss).name),
        [],
    )
    assert len(idp.find("Users", 'emails[type eq "work"].value eq "ann@corp.local"')) == 1
    assert (
        len(idp.find("Groups", f'id eq "{group["id"]}" and members[value eq "{ann["id"]}"]')) == 1
    )
    assert (
        "members" not in idp.send("GET", f"Groups/{group['id']}?excludedAttributes=members").json()
    )
    for active in ("False", "True"):
        idp.patch(ann, {"op": "Replace", "path": "active", "value": active})
    assert (idp.person(ann).member.is_active, idp.facts(ann)[1]) == (True, ["IT"])
    idp.patch(ann, {"op": "Remove", "path": f"{ENTERPRISE}:manager"})
    assert idp.facts(ann)[2] is None


def test_a_member_who_was_added_here_is_taken_over_and_not_doubled(idp, user, team, admin):
    with team.scope():
        members.set_email(user.member, "ann@corp.local", by=admin.member)
    assert idp.person(idp.add("ann@corp.local")).name == user.name
    again = idp.send("POST", "Users", {"schemas": [f"{CORE}User"], "userName": "ANN@corp.local"})
    assert (again.status_code, again.json()["scimType"]) == (409, "uniqueness")


def test_a_routine_update_does_not_undo_an_admins_removal(idp, admin):
    ann = idp.add()
    admin.post(f"members/{idp.person(ann).name}/removal/")
    assert idp.send("PUT", f"Users/{ann['id']}", ann).status_code == 409
    assert not idp.person(ann).member.is_active


def test_erasure_leaves_nothing_of_what_the_provider_said(idp, admin, superuser, installed):
    boss = idp.add("zorkmid@corp.local", displayName="Zorkmid")
    idp.add(**{ENTERPRISE: {"manager": {"value": "zorkmid@corp.local"}}})
    admin.post(f"members/{idp.person(boss).name}/erasure/")
    assert (
        traces(superuser, installed, "orkmid"),
        idp.send("GET", f"Users/{boss['id']}").status_code,
    ) == ([], 404)


def test_with_single_sign_on_a_provisioned_member_gets_no_password_by_email(idp, settings):
    address = idp.add()["userName"]
    settings(SOCIALACCOUNT_PROVIDERS={"openid_connect": {}})
    assert passwords.links_by_address(address) == []


def test_it_needs_an_admins_key_and_keeps_to_their_organisation(idp, team, admin, reviewer):
    ann, customer, stranger = idp.add(), team.customer(), Provider(Team().add("admin"))
    limited = Person(team, admin.member)
    with team.scope():
        limited.key = keys.create_key(admin.member, label="l", by=None, scopes=["review"])
    for person in (reviewer, customer, limited, team.add("auditor")):
        answer = Provider(person).send("GET", "Users")
        assert (answer.status_code, answer.json()["status"]) == (403, "403")
    assert stranger.send("DELETE", f"Users/{ann['id']}").status_code == 404
    body = {"schemas": [f"{CORE}Group"], "displayName": "Ours", "members": [{"value": ann["id"]}]}
    assert (
        stranger.send("POST", "Groups", body).status_code,
        stranger.find("Groups", "id pr"),
    ) == (400, [])
    assert customer.name not in idp.send("GET", "Users").text


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("Users", b"{", 400),
        ("Users", b"[" * 100_000, 400),
        ("Users", {"userName": " "}, 400),
        ("Users", {"userName": "a\0"}, 400),
        ("Users", {"userName": "a" * 300}, 400),
        ("Users", {"userName": "a", "displayName": "\ud800"}, 400),
        ("Users", {"userName": "a", "emails": [{"value": "nonsense"}]}, 400),
        ("Groups", {"displayName": "reviewers"}, 409),
        (
            "Users/.search",
            {
                "schemas": ["urn:ietf:params:scim:api:messages:2.0:SearchRequest"],
                "filter": "(" * 5000,
            },
            400,
        ),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_bad_input_gets_a_scim_error(idp, path, body, status):
    whole = body if isinstance(body, bytes) else {"schemas": [CORE + path[:-1]]} | body
    assert idp.send("POST", path, whole).json()["status"] == str(status)


def test_pages_are_stable(idp):
    ids = [idp.add()["id"] for _ in range(3)]
    page = idp.send("GET", "Users?startIndex=3&count=5").json()
    assert (page["totalResults"], [found["id"] for found in page["Resources"]]) == (4, ids[1:])
