"""Many long random lives of a team, with promises 1 to 5 checked after every step."""

import argparse
from functools import partial

import psycopg
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from benchmarks.harness import product
from tests.support.traces import traces


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lives", type=int, default=150)
    parser.add_argument("--steps", type=int, default=80)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--shrink", action="store_true", help="Shorten a failing life. It is slow.")
    options = parser.parse_args()
    how = settings(
        max_examples=options.lives,
        stateful_step_count=options.steps,
        phases=[Phase.generate, *([Phase.shrink] if options.shrink else [])],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    with (
        product("tests.support.clerk") as installed,
        psycopg.connect(installed.privileged_url, autocommit=True) as superuser,
    ):
        from tests.support.lives.life import Life

        Life.traces = partial(traces, superuser, installed)
        run_state_machine_as_test(seed(options.seed)(Life), settings=how)
        for name, count in Life.tally.most_common():
            print(f"{name:<24}{count:>8,}")


if __name__ == "__main__":
    main()
