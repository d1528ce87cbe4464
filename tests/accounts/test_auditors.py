"""An auditor reads the record. test_row_level_security.py tries every route as one."""

from agentstate.accounts import members


def test_an_auditor_reads_exports_and_verifies_the_record(team, chat):
    chat.say([["look", {"order": "needle"}]])
    auditor = team.add("auditor")
    assert "needle" in auditor.page("/")
    assert b"needle" in b"".join(auditor.browser.get("/audit/export.csv"))
    assert "notice success" in auditor.submit("/audit/verify/")
    assert len(auditor.all("audit/?action=tool.called")) == 1
    for path in ("/settings/members/", "/overview/", f"/chats/{chat.id}/"):
        assert auditor.browser.get(path).status_code in {403, 404}
    assert team.add("reviewer").request("GET", "audit/").status_code == 403


def test_whoever_becomes_an_auditor_stops_acting(team, user, reviewer, admin):
    request, run = user.file(reviewers=2), reviewer.chat().say([["close_account", {}]])
    reviewer.decide(request)
    reviewer.name_deputy(team.add("user"))
    with team.scope():
        members.change_member(reviewer.member, by=admin.member, role="auditor", email="", groups=[])
    assert admin.get(f"runs/{run['id']}/")["status"] == "cancelled"
    assert (user.pending()[0]["votes"], admin.all("deputies/")) == (0, [])
