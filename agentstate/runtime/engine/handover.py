"""A live worker gives its run back to the queue. Unlike a lease that expires, that is no crash."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import count
from uuid import UUID

from agentstate.core.database import OUTAGES, retry_during_outage
from agentstate.runtime.engine import runs
from agentstate.runtime.engine.leases import Lease

# At one step, by one worker. An error that keeps coming may be the run's own, so from then on the
# lease expires, and the limits on crashes apply.
MAX_AFTER_OUTAGES = 10


def release(lease: Lease) -> None:
    """Call this inside `lease.fenced`."""
    if lease.run.paused:
        runs.pause(lease.run)
    else:
        runs.resume(lease.run)


@contextmanager
def after_an_outage(lease: Lease) -> Iterator[None]:
    """After an outage, return the run to the queue.

    A new lease fences threads that are left over.
    """
    try:
        yield
    except OUTAGES:
        if next(_outages_at(lease.run.pk, lease.run.steps)) < MAX_AFTER_OUTAGES:
            _release_when_it_is_back(lease)
        raise


@lru_cache(maxsize=10_000)
def _outages_at(run_id: UUID, step: int) -> Iterator[int]:
    return count()


@retry_during_outage
def _release_when_it_is_back(lease: Lease) -> None:
    with lease.fenced():
        lease.reload()  # The write that failed may have committed, or changed it in memory only.
        release(lease)
