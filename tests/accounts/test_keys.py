"""Scopes, expiry, and service keys."""

from datetime import timedelta

import pytest

from agentstate.accounts import keys
from agentstate.core.refusals import NotAllowed
from tests.support.people import Team


def status(person, key, method, path, body=None, user=None):
    headers = {"Authorization": f"Bearer {key}"} | ({"Agentstate-User": user} if user else {})
    return person.request(method, path, body, headers).status_code


def key_of(person, **terms):
    with person.team.scope():
        return keys.create_key(person.member, label="test", by=person.member, **terms)


def test_a_key_reaches_only_its_scopes(admin, user):
    paths = {
        "conversations": "runs/",
        "memory": "memories/",
        "approvals": "calls/",
        "admin": "audit/",
    }
    for scope in paths:
        key = key_of(admin, scopes=[scope])
        assert [name for name, path in paths.items() if status(admin, key, "GET", path) == 200] == [
            scope
        ]
    run = user.chat().say("Hello")
    assert (
        status(admin, key_of(admin, scopes=["conversations"]), "GET", f"runs/{run['id']}/") == 404
    )


def test_deciding_for_others_takes_the_review_scope(user, reviewer):
    deciding = ("POST", f"approvals/{user.file()['id']}/decision/", {"decision": "approve"})
    assert status(reviewer, key_of(reviewer, scopes=["approvals"]), *deciding) == 404
    assert status(reviewer, key_of(reviewer, scopes=["review"]), *deciding) == 200


def test_a_key_expires(user, travel):
    key = key_of(user, lifetime=timedelta(days=1))
    assert status(user, key, "GET", "agents/") == 200
    travel(days=1)
    assert status(user, key, "GET", "agents/") == 401


def test_a_service_key_is_confined_to_the_user_that_it_names(team, admin, user, reviewer):
    key, mine, theirs = key_of(admin, is_service=True), user.chat(), team.add("user").chat()
    assert status(admin, key, "GET", mine.path, user=user.name) == 200
    assert status(admin, key, "GET", theirs.path, user=user.name) == 404
    assert status(admin, key, "GET", "audit/", user=admin.name) == 403
    deciding = ("POST", f"approvals/{user.file()['id']}/decision/", {"decision": "approve"})
    assert status(admin, key, *deciding, user=reviewer.name) == 404
    for stranger in (Team().add("user").name, "nobody"):
        assert status(admin, key, "GET", "agents/", user=stranger) == 403
    assert status(admin, key, "POST", "members/", {"name": f"end-{user.name}"}) == 201
    assert status(admin, key, "GET", "agents/", user=f"end-{user.name}") == 200


def test_only_an_admins_service_key_acts_for_others(team, admin, user):
    assert status(admin, admin.key, "GET", "agents/", user=user.name) == 403
    with pytest.raises(NotAllowed):
        key_of(user, is_service=True)
    key = key_of(admin, is_service=True)
    with team.scope():
        type(admin.member).objects.filter(pk=admin.member.pk).update(role="user")
    assert status(admin, key, "GET", "agents/", user=user.name) == 403
