import pytest
from django.test import Client

from agentstate.accounts import members, scope
from agentstate.core.refusals import Invalid

PASSWORD = "correct horse battery"


def sign_in(name, password, **client):
    return Client(**client).post("/sign-in/", {"login": name, "password": password})


def actions(admin, person):
    return [event["action"] for event in admin.all(f"audit/?user={person.name}")]


def test_signing_in_is_on_the_record_whether_it_works_or_not(team, admin):
    person = team.add("user", PASSWORD)
    assert "not correct" in sign_in(person.name, "guess").text
    assert sign_in(person.name, PASSWORD).url == "/"
    assert actions(admin, person) == ["member.signed_in", "member.sign_in_failed", "member.added"]


def test_after_five_wrong_passwords_even_the_right_one_is_refused(team):
    person = team.add("user", PASSWORD)
    for _ in range(5):
        sign_in(person.name, "guess")
    assert "Too many failed login attempts" in sign_in(person.name, PASSWORD).text


@pytest.mark.parametrize("name", ["nobody", "a\0b", "x" * 5000, "<script>"])
def test_an_impossible_name_is_only_a_failed_sign_in(name):
    response = sign_in(name, "guess")
    assert response.status_code == 200
    assert "<script>" not in response.text


def test_a_post_without_the_csrf_token_is_refused(chat, user):
    user.browser.handler.enforce_csrf_checks = True
    response = user.browser.post(f"/chats/{chat.id}/send/", {"content": "Hello"})
    assert (response.status_code, chat.messages()) == (403, [])


def test_a_session_is_no_key_and_a_key_is_no_session(user):
    assert user.browser.get("/api/v1/conversations/").status_code == 401
    assert Client().get("/", headers={"Authorization": f"Bearer {user.key}"}).status_code == 302


def test_pages_allow_no_inline_script_and_nothing_from_elsewhere(user):
    policy = user.browser.get("/").headers["Content-Security-Policy"]
    sources = {word for rule in policy.split(";") for word in rule.split()[1:]}
    assert "default-src 'none'" in policy
    assert sources == {"'self'", "'none'"}


def test_a_key_is_stored_only_as_a_digest_and_stops_working_when_revoked(user, superuser):
    assert user.request("GET", "conversations/").status_code == 200
    query = "SELECT id, k::text FROM accounts_apikey k WHERE owner_id = %s"
    key_id, stored = superuser.execute(query, [user.member.pk]).fetchone()
    assert user.key not in stored

    user.browser.post(f"/keys/{key_id}/revoke/")
    response = user.request("GET", "conversations/")
    assert response.status_code == 401
    assert "revoked" in response.json()["detail"]


def test_the_keys_page_shows_a_new_key_once(user):
    page = user.browser.post(
        "/keys/", {"label": "CI", "scopes": ["conversations"]}, follow=True
    ).text
    user.key = page.split('class="secret">')[1].split("<")[0]
    assert user.request("GET", "conversations/").status_code == 200
    assert user.key not in user.page("/keys/")


def test_a_name_is_taken_whatever_its_case(team, user):
    with pytest.raises(Invalid, match="taken"):
        members.add_member(team.organisation, user.name.upper(), role="user", password=None)


def test_an_admin_adds_a_member_who_can_then_sign_in(team, admin):
    name = f"new-{team.organisation.name}"
    form = {"name": name, "role": "reviewer"}
    weak = admin.browser.post("/settings/members/new/", form | {"password": "password"})
    assert (weak.status_code, "too short" in weak.text) == (400, True)
    admin.browser.post("/settings/members/new/", form | {"password": PASSWORD})
    assert sign_in(name, PASSWORD).status_code == 302


def test_the_last_admin_cannot_step_down(admin):
    response = admin.browser.post(f"/settings/members/{admin.member.pk}/", {"role": "user"})
    assert "needs an admin" in response.text
    with scope.of_member(admin.member):
        admin.member.refresh_from_db()
    assert admin.member.is_admin


def test_an_admins_read_of_someone_elses_conversation_is_on_the_record(chat, user, admin):
    chat.say("Hello")
    chat.page()
    assert "conversation.read" not in actions(admin, user)
    admin.browser.post(f"/chats/{chat.id}/reason/", {"reason": "For a test"})
    assert "You said: Hello" in admin.page(f"/chats/{chat.id}/")
    (read,) = admin.all("audit/?action=conversation.read")
    assert (read["actor"], read["user"], read["conversation_id"]) == (
        admin.name,
        user.name,
        chat.id,
    )
    assert admin.browser.post(f"/chats/{chat.id}/send/", {"content": "Hi"}).status_code == 404
