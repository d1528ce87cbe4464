"""Invitations, resets, a second factor, single sign-on, and removal."""

import asyncio
import re
import time

import httpx
import pytest
from allauth.mfa.totp.internal.auth import format_hotp_value, hotp_value
from django.core import mail
from django.test import Client
from oidc_provider_mock import run_server_in_thread

from agentstate.accounts import passwords
from tests.support.cluster import eventually

PASSWORD = "correct horse battery"


def sign_in(name, password=PASSWORD):
    client = Client()
    return client, client.post("/sign-in/", {"login": name, "password": password}, follow=True)


def is_in(client):
    return client.get("/").status_code == 200


def link_in(text):
    return re.search(r"/password/\d+-[\w-]+/", text)[0]


def test_an_invitation_sets_a_password_once(admin, team):
    name = f"new-{admin.name}"
    link = link_in(
        admin.browser.post(
            "/settings/members/new/", {"name": name, "role": "user"}, follow=True
        ).text
    )
    assert "too short" in Client().post(link, {"password": "short"}).text
    assert Client().post(link, {"password": PASSWORD}).status_code == 302
    assert is_in(sign_in(name)[0])
    assert Client().post(link, {"password": "another long password"}).status_code == 404


def test_a_newer_link_ends_the_older_one(admin, user):
    path = f"/settings/members/{user.member.pk}/link/"
    older, newer = (link_in(admin.browser.post(path, follow=True).text) for _ in range(2))
    assert Client().post(older, {"password": PASSWORD}).status_code == 404
    assert Client().post(newer, {"password": PASSWORD}).status_code == 302


def test_a_reset_goes_by_email_ends_old_sign_ins_and_tells_a_stranger_nothing(team, settings):
    settings(EMAIL_HOST="mail.example")
    person = team.add("user", PASSWORD)
    address = f"{person.name}@example.com"
    with team.scope():
        type(person.member).objects.filter(pk=person.member.pk).update(email=address)
    old, _ = sign_in(person.name)
    for asked in (f"not-{address}", address.upper()):
        assert (
            "a link is on its way"
            in Client().post("/password/", {"email": asked}, follow=True).text
        )
    (sent,) = eventually(lambda: [email for email in mail.outbox if address in email.to[0]])
    Client().post(link_in(sent.body), {"password": "a brand new password"})
    assert (is_in(old), is_in(sign_in(person.name, "a brand new password")[0])) == (False, True)


def test_with_an_authenticator_app_a_password_is_not_enough(team, admin):
    person = team.add("user", PASSWORD)
    client, _ = sign_in(person.name)
    asked_again = client.get("/account/app/add/").url
    page = client.post(asked_again, {"password": PASSWORD}, follow=True)
    secret = re.search(r'class="secret">(\w+)', page.text)[1]

    def code(step=0):
        return format_hotp_value(hotp_value(secret, int(time.time()) // 30 + step))

    assert "Recovery codes" in client.post("/account/app/add/", {"code": code()}, follow=True).text
    again, _ = sign_in(person.name)
    again.post("/sign-in/code/", {"code": "000000"})
    assert not is_in(again)
    again.post("/sign-in/code/", {"code": code(1)})
    assert is_in(again)
    assert admin.all("audit/?action=member.second_factor_added")

    reset = f"/settings/members/{person.member.pk}/reset-app/"
    assert (again.post(reset).status_code, is_in(sign_in(person.name)[0])) == (403, False)
    assert reset in admin.page(f"/settings/members/{person.member.pk}/")
    admin.browser.post(reset)
    assert is_in(sign_in(person.name)[0])
    assert admin.all("audit/?action=member.second_factor_reset")[0]["actor"] == admin.name


def test_an_invited_member_can_ask_for_a_link_but_one_from_a_provider_cannot(
    team, admin, single_sign_on
):
    name, _ = single_sign_on(f"sso-{admin.name}", "staff")
    invited, address = team.add("user"), f"{admin.name}@example.com"
    with team.scope():
        team.organisation.members.filter(username__in=[name, invited.name]).update(email=address)
    assert [member.username for member, _ in passwords.links_by_address(address)] == [invited.name]


def test_a_changed_password_is_confirmed(team, admin):
    client, _ = sign_in(team.add("user", PASSWORD).name)
    new = dict.fromkeys(["password1", "password2"], "a brand new password")
    page = client.post("/account/password/", {"oldpassword": PASSWORD} | new, follow=True)
    assert "Your password is changed" in page.text
    assert admin.all("audit/?action=member.password_set")


@pytest.fixture
def single_sign_on(team, settings, monkeypatch):
    monkeypatch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")
    with run_server_in_thread() as server, httpx.Client(trust_env=False) as http:
        issuer = f"http://127.0.0.1:{server.server_port}"
        app = {
            "provider_id": "sso",
            "client_id": "a",
            "secret": "b",
            "settings": {"server_url": issuer},
        }
        settings(
            SOCIALACCOUNT_PROVIDERS={"openid_connect": {"APPS": [app]}},
            AGENTSTATE_OIDC_ORGANISATION=team.organisation.name,
            AGENTSTATE_OIDC_ROLES=[("admin", "ops"), ("reviewer", "risk"), ("user", "staff")],
        )

        def through_provider(name, *groups):
            http.put(f"{issuer}/users/{name}", json={"preferred_username": name, "groups": groups})
            client = Client()
            assert "/sign-in/sso/start/" in client.get("/sign-in/").text
            back = http.post(client.get("/sign-in/sso/start/").url, data={"sub": name})
            client.get(back.headers["Location"])
            page = client.get("/", follow=True)
            shown = re.search(r'<strong>(.*?)</strong> <span class="muted">(\w+)', page.text)
            return shown and shown.groups()

        yield through_provider


def test_the_providers_groups_give_the_role_at_every_sign_in(team, single_sign_on):
    name = f"sso-{team.organisation.name}"
    assert single_sign_on(name, "visitors") is None
    assert single_sign_on(name, "staff", "risk") == (name, "reviewer")
    assert single_sign_on(name, "ops") == (name, "admin")
    assert single_sign_on(name) is None
    with team.scope():
        assert team.organisation.members.get().role == "user"


def test_single_sign_on_takes_over_no_account_and_readmits_nobody(team, admin, single_sign_on):
    name, role = single_sign_on(admin.name, "staff")
    assert (name != admin.name, role) == (True, "user")
    admin.post(f"members/{name}/removal/")
    assert single_sign_on(admin.name, "staff") is None


def test_removing_a_member_ends_their_sign_ins_keys_and_runs(team, user, admin, reviewer):
    run = user.chat().say([["refund", {"order": "1"}]])
    assert is_in(user.browser)
    admin.confirm(f"/settings/members/{user.member.pk}/remove/")
    assert (is_in(user.browser), user.request("GET", "agents/").status_code) == (False, 401)
    assert (admin.get(f"runs/{run['id']}/")["status"], reviewer.pending()) == ("cancelled", [])
    assert "Removed" in admin.page("/settings/members/")
    admin.post(f"members/{user.name}/erasure/")


def test_removing_a_member_ends_their_idle_stream_at_once(user, admin, chat):
    events = user.browser.get(f"/chats/{chat.id}/events/").streaming_content

    async def listen():
        assert (await anext(events)).startswith(b"id: 0")
        await asyncio.to_thread(admin.post, f"members/{user.name}/removal/")
        async with asyncio.timeout(5):
            return [event async for event in events][-1]

    assert asyncio.run(listen()) == b"event: gone\ndata: \n\n"


@pytest.mark.parametrize("signs_in_first", [True, False])
def test_single_sign_on_and_scim_agree_on_who_is_who(signs_in_first, team, admin, single_sign_on):
    name = f"{team.organisation.name}@corp.local"
    if signs_in_first:
        single_sign_on(name, "staff")
    user = {"schemas": ["urn:ietf:params:scim:schemas:core:2.0:User"], "userName": name}
    provisioned = admin.post("/scim/v2/Users", **user)
    first = single_sign_on(name, "staff")
    assert admin.get("/scim/v2/Users")["totalResults"] == 2
    admin.request("DELETE", f"/scim/v2/Users/{provisioned['id']}")
    assert single_sign_on(name, "staff") is None
    admin.post("/scim/v2/Users", **user)
    assert single_sign_on(name, "staff") not in {None, first}
