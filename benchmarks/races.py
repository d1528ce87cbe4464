"""1,000 races of approve, reject, expire and withdraw. Each checks its own outcome and effect."""

import random
from collections import Counter

from benchmarks.harness import product
from tests.support.bank import Bank


def main():
    with product():
        from tests.support.people import Team
        from tests.support.races import race

        team, rng = Team(), random.Random(1)
        user, reviewer = team.add("user"), team.add("reviewer")
        endings = Counter(race(team, user, reviewer, Bank(), str(n), rng) for n in range(1000))
        print(f"{dict(endings)}, each alone; {len(Bank().payments)} payments.")


if __name__ == "__main__":
    main()
