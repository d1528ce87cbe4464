import json
from datetime import UTC, datetime, timedelta

import pytest

NAP = ["sleep", {"seconds": 3 * 86_400}]


@pytest.mark.parametrize(
    ("agent", "calls"),
    [("scripted", [NAP]), ("delegating", [["scripted", {"task": json.dumps([NAP])}]])],
)
def test_a_message_to_a_sleeping_run_says_until_when_and_offers_to_wake_it(
    team, user, agent, calls
):
    chat, end = user.chat(agent), datetime.now(UTC) + timedelta(days=3)
    asleep = chat.say(calls)
    queued = chat.say("Are you there?")
    assert f"Sleeping until {end.day} {end:%B %Y}" in asleep["detail"]
    assert f"Sleeping until {end.day} {end:%B %Y}" in queued["detail"]
    assert "The agent will not see this until it wakes, on" in chat.page()
    assert f"/runs/{asleep['id']}/wake/" in chat.page()

    user.submit(f"/runs/{asleep['id']}/wake/")
    team.work()
    assert chat.contents()[-1] == "You said: Are you there?"
    assert user.request("POST", f"runs/{asleep['id']}/wake/").status_code == 409


def test_a_sleep_that_is_cut_short_does_not_succeed(team, user, chat):
    user.post(f"runs/{chat.say([NAP])['id']}/wake/")
    team.work()
    ((outcome, said),) = chat.results()
    assert (outcome, said.startswith("Woken early.")) == ("cancelled", True)


def test_a_guest_cannot_wake_the_owners_run(team, user, chat):
    run = chat.say([NAP])
    chat.share(guest := team.add("user"), "take_part")
    assert guest.request("POST", f"runs/{run['id']}/wake/").status_code == 403
    assert "/wake/" not in chat.seen_by(guest).page()
