"""What every kind of job has in common."""

import threading
from datetime import timedelta

import pytest
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage

from agentstate.conversations import storage
from agentstate.core.leases import LeaseLost
from agentstate.jobs import queue, running
from agentstate.jobs.models import Job
from tests.support import jobs

KIND = Job.Kind.FILE_REMOVAL


class Killed(BaseException):
    pass


@pytest.fixture
def add(team):
    jobs.cancel_all(KIND)
    yield lambda subject, **more: queue.add(KIND, team.organisation.pk, subject=subject, **more).pk
    jobs.cancel_all(KIND)


def left(team):
    with team.scope():
        return {job.subject: (job.failures, job.error) for job in Job.objects.filter(kind=KIND)}


def die(lease):
    raise Killed


def test_one_that_fails_backs_off_and_holds_up_no_other(team, add, travel):
    tried = []

    def handler(lease):
        tried.append(lease.job.subject)
        if lease.job.subject == "bad":
            raise KeyError("what a user wrote")

    add("bad"), add("good")
    counts = []
    for seconds in (0, 0, 4, 2, 8, 3):
        travel(seconds=seconds)
        jobs.run_due(KIND, handler)
        counts.append(tried.count("bad"))
    assert (counts, tried.count("good")) == ([1, 1, 1, 2, 2, 3], 1)
    assert left(team) == {"bad": (3, "KeyError. The server's log has the details.")}


def test_the_backoff_doubles_up_to_an_hour():
    waits = [running.backoff(failures).total_seconds() for failures in (1, 2, 3, 11, 10**6)]
    assert waits == [5, 10, 20, 3600, 3600]


def test_one_whose_process_dies_is_taken_up_when_its_lease_ends(team, add, travel):
    first, second = add("first"), add("second")
    with pytest.raises(Killed):
        running.run(first, die)
    assert {first, second}.isdisjoint(queue.due())
    assert running.run(second, die) is None  # Its lane is taken.
    travel(seconds=7)
    assert {first, second} & {*queue.due()} == {first}
    seen = []
    running.run_lane(first, lambda lease: seen.append((lease.job.subject, lease.job.failures)))
    assert (seen, left(team)) == ([("first", 1), ("second", 0)], {})


def test_a_process_that_was_frozen_past_its_lease_writes_nothing(team, add, travel):
    def frozen(lease):
        lease.lost.set()  # No more renewals.
        travel(seconds=7)
        with pytest.raises(Killed):
            running.run(job, die)
        for write in (lease.renew, lease.finish):
            with pytest.raises(LeaseLost):
                write()
        checked.append(True)

    job, checked = add("job"), []
    running.run(job, frozen)
    assert (checked, [*left(team)]) == ([True], ["job"])


def test_of_many_workers_at_once_one_runs_a_job(team, add):
    job, ran, together = add("job"), [], threading.Barrier(4)

    def work():
        together.wait()
        running.run(job, ran.append)

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(ran), left(team)) == (1, {})


def test_putting_one_off_is_no_failure(team, add, travel):
    def not_yet(lease):
        raise running.Postpone(timedelta(minutes=5))

    running.run(job := add("job"), not_yet)
    assert (job in queue.due(), left(team)) == (False, {"job": (0, "")})
    travel(minutes=5)
    assert job in queue.due()


def test_an_admin_sees_those_that_keep_failing_and_can_try_one_now(
    team, admin, user, add, travel, monkeypatch
):
    def refuse(path):
        raise PermissionError(13, "Permission denied", "/srv/private")

    path = default_storage.save(f"{team.organisation.pk}/stuck", ContentFile(b"x"))
    job = add(path)
    with monkeypatch.context() as patch:
        patch.setattr(default_storage, "delete", refuse)
        storage.remove_discarded()
        assert "failing background job" not in admin.page("/overview/")
        travel(seconds=5)
        storage.remove_discarded()
    assert "failing background job" in admin.page("/overview/")
    page = admin.page("/jobs/")
    assert ("Permission denied" in page, "/srv" in page) == (True, False)

    stranger = type(team)().add("admin")
    assert "No job keeps failing" in stranger.page("/jobs/")
    for person, status in [(user, 403), (stranger, 404)]:
        assert person.browser.post(f"/jobs/{job}/retry/").status_code == status
    admin.submit(f"/jobs/{job}/retry/")
    storage.remove_discarded()
    assert (default_storage.exists(path), "No job keeps" in admin.page("/jobs/")) == (False, True)
