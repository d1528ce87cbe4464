import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest

from agentstate import Agent, ask_user
from agentstate.accounts import members, scope
from agentstate.core import clock
from agentstate.runtime.definitions import registry
from agentstate.runtime.triggers import cron, ownership, schedules
from tests.support.agents import follow_script
from tests.support.cluster import Cluster, eventually
from tests.support.people import Chat


@pytest.fixture(autouse=True)
def no_others(superuser):
    yield
    superuser.execute("UPDATE runtime_schedule SET status = 'paused', next_at = NULL")


@pytest.fixture
def hourly(user):
    def make(content="Good morning"):
        made = user.post("schedules/", agent="scripted", content=content, cron="0 * * * *")
        return f"schedules/{made['id']}/"

    return make


@pytest.fixture
def wait(travel, team):
    """Lets time pass, with the scheduler and the workers at work only at its end."""

    def until_then(**span):
        travel(**span)
        schedules.run_due()
        team.work()

    return until_then


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("expression", "after", "expected"),
    [
        # 02:30 does not come on 28 March 2027, and comes twice on 31 October.
        ("30 2 * * *", "2027-03-27 12:00", ["2027-03-28 01:00", "2027-03-29 00:30"]),
        ("0,30 2 * * *", "2027-03-27 12:00", ["2027-03-28 01:00", "2027-03-29 00:00"]),
        ("30 2 * * *", "2027-10-30 12:00", ["2027-10-31 00:30", "2027-11-01 01:30"]),
        ("30 2 * * *", "2027-10-31 01:10", ["2027-11-01 01:30", "2027-11-02 01:30"]),
        ("@hourly", "2027-10-30 23:30", ["2027-10-31 00:00", "2027-10-31 01:00"]),
        ("0 9 * * MON-FRI", "2027-03-26 08:00", ["2027-03-29 07:00", "2027-03-30 07:00"]),
    ],
)
def test_a_change_of_clocks_neither_skips_nor_repeats_a_tick(expression, after, expected):
    times = cron.times(expression, "Europe/Zurich", utc(after))
    assert [*islice(times, 2)] == [*map(utc, expected)]


def test_each_tick_runs_once_as_its_owner(user, hourly, wait):
    path = hourly()
    first = datetime.fromisoformat(user.get(path)["next_at"])
    assert (first.minute, timedelta() < first - clock.now() <= timedelta(hours=1)) == (0, True)
    for hours in (0, 1, 0, 1):
        wait(hours=hours)
    ticks = user.all(f"{path}history/")
    assert [datetime.fromisoformat(tick["due_at"]) for tick in ticks] == [
        first + timedelta(hours=1),
        first,
    ]
    assert Chat(user, ticks[0]["conversation"]).contents()[-1] == "You said: Good morning"
    assert (len(user.all("conversations/")), user.recall("Good morning")["results"]) == (2, [])


def test_many_schedulers_start_one_run(user, hourly, travel):
    path = hourly()
    for count in range(1, 6):
        travel(hours=1)
        with ThreadPoolExecutor(6) as threads:
            [*threads.map(lambda _: schedules.run_due(), range(6))]
        user.team.work()
        assert len(user.all(f"{path}history/")) == len(user.all("runs/")) == count


@pytest.mark.parametrize("moment", ["after it has listed it", "as it starts the run"])
def test_a_second_scheduler_at_the_worst_moment_starts_no_other(
    user, hourly, wait, monkeypatch, moment
):
    path = hourly()
    where = (scope, "of_organisation") if "listed" in moment else (ownership, "start_run")
    original = getattr(*where)

    def overtaken(*args, **kwargs):
        monkeypatch.setattr(*where, original)
        threads.submit(lambda: (schedules.run_due(), user.team.work())).result(20)
        return original(*args, **kwargs)

    with ThreadPoolExecutor() as threads:
        monkeypatch.setattr(*where, overtaken)
        wait(hours=1)
    assert len(user.all(f"{path}history/")) == len(user.all("runs/")) == 1


def test_a_scheduler_that_dies_in_mid_tick_leaves_it_due(user, hourly, wait, monkeypatch):
    class Killed(BaseException):
        pass

    def die(*args, **kwargs):
        raise Killed

    path = hourly()
    with monkeypatch.context() as patch:
        patch.setattr(ownership, "record_change", die)
        with pytest.raises(Killed):
            wait(hours=1)
    assert user.all("runs/") == []
    wait()
    assert len(user.all(f"{path}history/")) == len(user.all("runs/")) == 1


def test_after_downtime_there_is_one_catch_up(user, hourly, wait):
    path = hourly()
    wait(days=2)
    wait()
    assert [tick["missed"] for tick in user.all(f"{path}history/")] == [47]
    assert "One run for the 48 ticks" in user.page(f"/automations/{path}")


def test_ticks_never_overlap(user, reviewer, hourly, wait):
    path = hourly('[["refund", {"order": "1"}]]')
    for _ in range(3):
        wait(hours=1)
    assert [tick["status"] for tick in user.all(f"{path}history/")] == ["waiting"]
    assert user.request("POST", f"{path}run/").status_code == 409

    reviewer.decide(reviewer.pending()[0])
    wait(), wait()
    ticks = [(tick["status"], tick["missed"]) for tick in user.all(f"{path}history/")]
    assert ticks == [("waiting", 1), ("completed", 0)]


def test_an_earlier_tick_is_not_retried_beside_a_later_one(user, hourly, wait):
    path = hourly('[["refund", {"order": "1"}]]')
    wait(hours=1)
    user.post(f"runs/{(stopped := user.all(f'{path}history/')[0]['run'])}/stop/")
    wait(hours=1)
    assert "two never run at once" in user.request("POST", f"runs/{stopped}/retry/").text
    user.post(f"runs/{user.all(f'{path}history/')[0]['run']}/stop/")
    user.post(f"runs/{stopped}/retry/")


def test_pause_resume_run_now_change_and_delete(user, hourly, wait):
    path = hourly()
    assert user.post(f"{path}pause/")["next_at"] is None
    wait(hours=5)
    user.post(f"{path}run/")
    assert user.post(f"{path}resume/")["status"] == "active"
    wait()
    assert [tick["due_at"] for tick in user.all(f"{path}history/")] == [None]
    changed = user.patch(path, cron="0 9 1 1 *", timezone="Asia/Tokyo")
    assert changed["next_at"].endswith("-01-01T00:00:00Z")
    assert user.request("DELETE", path).status_code == 204
    assert (user.all("schedules/"), len(user.all("conversations/"))) == ([], 1)


def test_it_waits_for_an_agent_that_is_not_loaded(user, hourly, wait, monkeypatch):
    path = hourly()
    with monkeypatch.context() as patch:
        patch.delitem(registry.agents(), "scripted")
        wait(hours=1)
        assert "until an agent called scripted is loaded" in user.get(path)["detail"]
    wait()
    assert (len(user.all(f"{path}history/")), user.get(path)["detail"]) == (1, "")


def test_it_ends_with_its_owner_and_an_admin_can_pause_it(team, user, admin, hourly, wait):
    admin.submit(f"/automations/{hourly()}pause/")
    hourly()
    assert [schedule["detail"] for schedule in user.all("schedules/")] == [
        "",
        "An admin paused it.",
    ]
    with team.scope():
        members.remove(user.member, by=admin.member)
        assert {schedule.status for schedule in user.member.schedules.all()} == {"ended"}
    wait(hours=2)
    assert admin.all("runs/") == []


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"cron": "61 * * * *"}, "Bad minute"),
        ({"cron": "* * * * * *"}, "five fields"),
        ({"cron": "0 0 30 2 *"}, "Bad day-of-month"),
        ({"cron": "0 0 */31 2 MON#5"}, "never due"),
        ({"timezone": "../etc/passwd"}, "Name a time zone"),
        ({"time_zone": "Asia/Tokyo"}, "Use agent, content, cron, timezone"),
        ({"content": " "}, "Write the message"),
        ({"agent": "nobody"}, "no agent called"),
    ],
)
def test_bad_terms_are_refused_by_name(user, given, said):
    body = {"agent": "scripted", "content": "Hi", "cron": "@daily"} | given
    refusal = user.request("POST", "schedules/", body)
    assert (refusal.status_code, said in refusal.json()["fields"][next(iter(given))][0]) == (
        400,
        True,
    )


def test_a_form_that_is_sent_twice_makes_one(user):
    form = {
        "agent": "scripted",
        "content": "Hi",
        "cron": "0 9 * * *",
        "timezone": "UTC",
        "key": "k",
    }
    for _ in range(2):
        assert "At 09:00 every day" in user.submit("/automations/schedules/", **form)
    assert len(user.all("schedules/")) == 1


@pytest.mark.slow
def test_each_tick_runs_once_with_two_schedulers_and_kill_9(tmp_path, demo_data):
    options = ["--agents", "tests.support.agents", "--workers", 1]
    with Cluster(tmp_path, *options, copy_of=demo_data, BANK=tmp_path) as cluster:
        user = cluster.api("demo-user")
        command = [cluster.python, "-m", "agentstate", "scheduler", *options[:2]]
        with subprocess.Popen(command, env=cluster.joining, cwd=cluster.cwd) as second:
            try:
                for _ in range(20):
                    user.write("schedules/", agent="scripted", content="Hi", cron="@yearly")
                eventually(lambda: "Schedulers: 2" in cluster.run("doctor", check=False).stdout, 90)
                for year in range(2001, 2005):
                    cluster.sql("UPDATE runtime_schedule SET next_at = %s", [f"{year}-01-01"])
                    ticks = f"SELECT count(*) FROM runtime_tick WHERE due_at = '{year}-01-01'"
                    eventually(lambda: cluster.sql(ticks)[0][0], pause=0.01)  # noqa: B023
                    for scheduler in cluster.processes("server.processes", "scheduler"):
                        scheduler.kill()
                    eventually(lambda: cluster.sql(ticks) == [(20,)])  # noqa: B023
            finally:
                second.kill()
        eventually(lambda: not cluster.sql("SELECT FROM runtime_run WHERE finished_at IS NULL"))
        assert cluster.sql("SELECT status, count(*) FROM runtime_run GROUP BY 1") == [
            ("completed", 80)
        ]


def test_a_question_that_nobody_answers_gives_way_to_the_next_tick(user, load, wait):
    agent = load(Agent("asking", step=follow_script, tools=[ask_user]))
    user.post(
        "schedules/",
        agent=agent,
        content='[["ask_user", {"question": "Which?"}]]',
        cron="0 * * * *",
    )
    for _ in range(2):
        wait(hours=1)
    latest, first = user.all("runs/")
    assert (latest["status"], first["status"], first["detail"]) == (
        "waiting",
        "cancelled",
        schedules.UNANSWERED,
    )


def test_a_ticks_model_is_told_the_date_and_the_zone(user, wait, provider):
    user.post(
        "schedules/", agent="modelled", content="Report", cron="0 * * * *", timezone="Asia/Tokyo"
    )
    wait(hours=1)
    told = str(provider.requests[0]["messages"][-1]["content"])
    assert re.search(r"day, \d+ \w+ \d{4} at \d\d:\d\d, Asia/Tokyo time", told)
