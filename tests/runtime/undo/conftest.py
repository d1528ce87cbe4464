import pytest

from tests.support import doors


@pytest.fixture
def chat(user):
    return user.chat("porter")


@pytest.fixture
def faults():
    yield doors.faults
    doors.faults.clear()


@pytest.fixture
def done(bank):
    """What the tools have done so far."""
    return lambda: doors.done(bank)


@pytest.fixture
def later(travel, team):
    def go_on(**span):
        travel(**span)
        team.work()

    return go_on
