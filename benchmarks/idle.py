"""Ten minutes with nothing due; then a message, a deadline and a schedule wake the database."""

import tempfile

from benchmarks.harness import report
from tests.support.sleeping import sleeper


def main():
    with tempfile.TemporaryDirectory() as folder, sleeper(folder) as installation:
        installation.message()
        installation.fall_asleep()
        proxy = installation.proxy
        before = len(proxy.round_trips) + len(proxy.connected_at)
        installation.stays_asleep_for(600)
        heard = len(proxy.round_trips) + len(proxy.connected_at) - before
        report("queries and connections in ten idle minutes", heard, at_most=0)
        report("a new chat and its message, until answered", installation.message(), "s")
        report("from a deadline to its run's end", installation.deadline(), "s")
        report("from a schedule's time to its run's end", installation.schedule(), "s")


if __name__ == "__main__":
    main()
