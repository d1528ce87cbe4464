"""A reload, a second click or a page that is out of date does nothing twice, and undoes nothing."""

import re

import pytest


def hidden(page, name):
    return re.search(rf'name="{name}" value="(\w+)"', page)[1]


def pressed_on(person, page, action, form):
    """What a browser shows after sending a form from that page."""
    return person.browser.post(
        action, form, headers={"Referer": f"http://testserver{page}"}, follow=True
    )


@pytest.mark.parametrize(
    ("path", "form", "action"),
    [
        ("/keys/", {"label": "CI", "scopes": ["memory"]}, "key.created"),
        ("/settings/members/{}/link/", {}, "member.password_link_made"),
        ("/settings/members/new/", {"role": "user"}, "member.password_link_made"),
    ],
)
def test_a_secret_is_shown_once_and_a_reload_makes_no_other(admin, user, path, form, action):
    form |= {"name": f"new-{user.name}"}
    landing = admin.browser.post(path.format(user.member.pk), form).url
    admin.browser.get("/approvals/", headers={"HX-Request": "true"})  # Another tab refreshes.
    assert ['class="secret"' in admin.page(landing) for _ in range(2)] == [True, False]
    assert len([event for event in admin.all(f"audit/?action={action}") if event["actor"]]) == 1


@pytest.mark.parametrize(
    ("tab", "form"), [("", {"text": "Bern"}), ("preferences", {"key": "city", "value": "Bern"})]
)
def test_a_memory_saved_from_an_old_page_keeps_the_newer_correction(user, tab, form):
    def current():
        return re.search(r'href="(/memory/[\w-]{36}/)"', user.page(f"/memory/?tab={tab}"))[1]

    user.browser.post(f"/memory/?tab={tab}", form)
    user.browser.post(old := current(), {"text": "Basel"})
    page = user.browser.post(old, {"text": "Lausanne"}).text
    assert ("It now says “Basel”" in page, "Lausanne</textarea>" in page) == (True, True)
    assert "Lausanne" not in user.page(current())
    user.browser.post(re.search(r'action="(/memory/[\w-]{36}/)"', page)[1], {"text": "Lausanne"})
    assert "Lausanne</textarea>" in user.page(current())


def test_an_old_page_does_not_give_a_member_their_old_role_back(team, admin):
    other = team.add("admin")
    path = f"/settings/members/{other.member.pk}/"
    seen = hidden(admin.page(path), "seen")
    admin.browser.post(path, {"role": "user", "seen": seen})
    page = pressed_on(admin, path, path, {"role": "admin", "email": "a@example.com", "seen": seen})
    assert "Nothing was saved" in page.text
    assert other.browser.get("/audit/").status_code == 403


def test_every_form_that_changes_settings_notices_a_newer_change(admin):
    admin.page("/settings/queues/")
    admin.browser.post("/settings/rules/", {"tool": "pay", "level": 1, "reviewers": 1})
    changes = {
        "/settings/retention/": {"ephemeral_for": 5, "quotes_for": 90, "save": ""},
        re.search(r"/settings/queues/\d+/(?=\")", admin.page("/settings/queues/"))[0]: {
            "deadline": 5
        },
        re.search(r"/settings/rules/\d+/", admin.page("/settings/rules/"))[0]: {
            "level": 2,
            "reviewers": 1,
        },
    }
    for path, form in changes.items():
        form["seen"] = hidden(admin.page(path), "seen")
        assert [admin.browser.post(path, form).status_code for _ in range(2)] == [302, 409]


def test_a_button_for_something_that_is_gone_leads_back_to_its_list(admin):
    admin.browser.post("/settings/rules/", {"tool": "pay", "level": 1, "reviewers": 1})
    remove = re.search(r"/settings/rules/\d+/remove/", admin.page("/settings/rules/"))[0]
    first, second = (pressed_on(admin, "/settings/rules/", remove, {}).text for _ in range(2))
    assert ("Rule removed." in first, "no longer there" in second, "Set a rule" in second) == (
        True,
    ) * 3
    assert (
        admin.browser.post(remove, headers={"Referer": "http://other.example/"}).status_code == 404
    )
