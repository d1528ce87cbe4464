import re


def add_group(admin, title, *people):
    admin.browser.post("/settings/groups/", {"title": title})
    pk = re.search(rf'/settings/groups/(\d+)/">{title}<', admin.page("/settings/groups/"))[1]
    for person in people:
        form = {"role": person.member.role, "groups": [pk]}
        admin.browser.post(f"/settings/members/{person.member.pk}/", form)
    return f"/settings/groups/{pk}/"


def test_a_renamed_group_keeps_its_shares_and_takes_no_others_name(team, admin, user, chat):
    path = add_group(admin, "Support", guest := team.add("user"))
    user.post(f"{chat.path}shares/", holder="Support (group)", right="read")
    assert "called Reviewers already" in admin.browser.post(path, {"title": "Reviewers"}).text
    assert user.browser.post(path, {"title": "Mine"}).status_code == 403
    admin.browser.post(path, {"title": "Help desk"})
    assert "Help desk (group)" in user.page(f"/chats/{chat.id}/share/")
    assert (chat.seen_by(guest).messages(), guest.name in admin.page(path)) == ([], True)


def test_a_deleted_groups_members_lose_its_chats_runs_and_votes(team, admin, user, chat):
    path = add_group(admin, "Treasury", member := team.add("user"))
    with team.scope():
        team.grant(team.organisation.groups.get(title="Treasury"), "wires", 3)
    user.post(f"{chat.path}shares/", holder="Treasury (group)", right="take_part")
    theirs = chat.seen_by(member).say([["refund", {"order": "1"}]])
    member.decide(request := user.file(queue="wires", reviewers=2))

    assert "1 unfinished run" in admin.confirm(f"{path}delete/")
    assert (member.request("GET", chat.path).status_code, chat.run(theirs)["status"]) == (
        404,
        "cancelled",
    )
    assert user.get(f"approvals/{request['id']}/")["history"][-1]["kind"] == "retracted"
    assert "is-shared" not in chat.page()  # So its agent has memory again.


def test_the_group_of_all_reviewers_cannot_be_deleted(admin):
    path = re.search(r"/settings/groups/\d+/", admin.page("/settings/groups/"))[0]
    assert admin.browser.post(f"{path}delete/").status_code == 400


def test_holds_are_listed_and_a_held_chat_says_so(team, admin, chat):
    theirs = (other := team.add("user")).chat()
    holds = [f"/chats/{chat.id}/hold/", f"/settings/members/{other.member.pk}/hold/"]
    for held in (True, False):
        for path in holds:
            admin.browser.post(path, {"held": int(held)})
        assert [path in admin.page("/settings/holds/") for path in holds] == [held] * 2
        pages = [chat.page(), theirs.page()]
        assert [("On legal hold" in page, "data-deletes" in page) for page in pages] == [
            (held, not held)
        ] * 2
