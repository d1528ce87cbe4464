"""Promises 1 to 5, after every step of random lives. `bin/benchmark lives` runs many more."""

import os
from functools import partial

import pytest
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test

from tests.support.clerk import clerk
from tests.support.lives.life import Life
from tests.support.traces import traces


@pytest.mark.long
def test_the_promises_hold_through_random_lives(bank, load, superuser, installed, monkeypatch):
    load(clerk)
    monkeypatch.setattr(Life, "traces", partial(traces, superuser, installed))
    lives = 10 if os.environ.get("CI") else 3
    run_state_machine_as_test(Life, settings=settings(max_examples=lives, stateful_step_count=30))
