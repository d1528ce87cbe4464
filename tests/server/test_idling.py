import pytest

from tests.support.sleeping import sleeper

ON_TIME = 15  # Seconds. It only tells waking from the hourly look; benchmarks/idle.py measures it.


@pytest.mark.slow
def test_a_database_is_left_to_sleep_and_is_woken_for_what_falls_due(tmp_path):
    with sleeper(tmp_path, AGENTSTATE_EMBEDDINGS="none") as installation:
        assert 0 <= installation.deadline() < ON_TIME
        assert 0 <= installation.schedule() < ON_TIME
        installation.fall_asleep()
        assert installation.stays_asleep_for(6)
        assert installation.message() < ON_TIME
