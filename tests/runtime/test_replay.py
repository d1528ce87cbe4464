import random

import pytest

from benchmarks.harness import recordings
from benchmarks.replay import Replay
from tests.support import migrated


@pytest.mark.slow
def test_a_slice_of_the_recordings_replays_exactly_while_workers_are_killed(airline_file, tmp_path):
    migrated.copy_to(tmp_path / "data")
    short = [recording for recording in recordings() if len(recording["messages"]) < 28]
    figures, faults = Replay(random.Random(3).sample(short, 6), kills=3, seed=3).run(tmp_path)
    assert {name: count for name, count in faults.items() if count} == {}
    assert figures["effects"] > 0
