"""What the audit record still quotes of a forgotten fact, or of a deleted chat."""

import json

from agentstate.runtime.control import verification
from agentstate.runtime.privacy import retention


def record(admin):
    assert not verification.verify(admin.team.organisation.pk, by=None).problem
    return json.dumps([admin.all("audit/"), admin.all("calls/"), admin.all("approvals/")])


def test_a_forgotten_fact_leaves_the_record_and_others_stay(user, admin, chat):
    for text in ("I have diabetes", "I like jazz"):
        chat.say([["remember", {"text": text}]])
    chat.say([["recall", {"query": "insulin"}]])
    assert "diabetes" in record(admin)
    (fact,) = (memory for memory in user.all("memories/") if "diabetes" in memory["text"])
    user.request("DELETE", f"memories/{fact['id']}/")
    assert [word in record(admin) for word in ("diabetes", "insulin", "jazz")] == [
        False,
        False,
        True,
    ]
    assert (admin.all("audit/?text=diabetes"), len(admin.all("audit/?text=remember"))) == ([], 2)


def test_so_does_the_key_by_which_an_agent_forgets_it(admin, chat):
    chat.say([["remember", {"text": "Type 2", "key": "diabetes"}]])
    chat.say([["forget", {"id_or_key": "diabetes"}]])
    assert (chat.results()[-1][0], "diabetes" in record(admin)) == ("succeeded", False)


def test_a_legal_hold_keeps_a_forgotten_fact_until_the_last_one_is_lifted(user, admin, chat):
    chat.say([["remember", {"text": "I have diabetes"}]])
    holds = [f"members/{user.name}/hold/", f"{chat.path}hold/"]
    for hold in holds:
        admin.post(hold, held=True)
    user.request("DELETE", f"memories/{user.all('memories/')[0]['id']}/")
    assert not user.all("memories/")
    for hold in holds:
        assert "diabetes" in record(admin)
        admin.post(hold, held=False)
    assert "diabetes" not in record(admin)


def test_content_that_no_removal_names_is_still_missed(user, admin, chat, superuser):
    chat.say([["remember", {"text": "I have diabetes"}], ["echo", {"value": 1}]])
    user.request("DELETE", f"memories/{user.all('memories/')[0]['id']}/")
    (event,) = admin.all("audit/?tool=echo")
    with superuser.transaction():
        superuser.execute("SET LOCAL session_replication_role = replica")
        superuser.execute("DELETE FROM audit_content WHERE event_id = %s", [event["id"]])
    assert (
        "had its content removed" in verification.verify(user.team.organisation.pk, by=None).problem
    )


def test_a_deleted_chats_calls_go_after_the_period_that_its_owner_was_told(
    user, admin, reviewer, travel
):
    admin.put("organisation/retention/", quotes_for_seconds=10 * 86_400)
    notice = "audit record for 10 more days"
    chats = {"deleted": user.chat(), "temporary": user.chat(ephemeral=True), "living": user.chat()}
    for name, chat in chats.items():
        chat.say([["refund", {"order": f"{name}-order"}]])
        reviewer.decide(reviewer.pending()[0], comment=f"{name}-order is fine")
        user.team.work()
        assert notice in chat.page()
    assert notice in user.page("/")
    user.request("DELETE", chats["deleted"].path)

    def quoted_after(days):
        travel(days=days)
        retention.enforce_everywhere()
        return [name for name in chats if f"{name}-order" in record(admin)]

    assert quoted_after(2) == [*chats]
    assert quoted_after(9) == ["temporary", "living"]
    admin.post(f"members/{user.name}/hold/", held=True)
    assert quoted_after(2) == ["temporary", "living"]
    admin.post(f"members/{user.name}/hold/", held=False)
    assert quoted_after(0) == ["living"]
    assert len(admin.all("audit/?action=tool.called&tool=refund")) == 3
