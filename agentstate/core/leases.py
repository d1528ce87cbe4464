"""What the leases on runs and on jobs share."""

import threading

from django.conf import settings

RENEWALS_PER_LEASE = 6

draining = threading.Event()  # This process is to stop, so its work goes to others.


class LeaseLost(Exception):
    """The work was stopped, or another process has it."""


def renewal_interval() -> float:
    """In seconds."""
    return float(settings.AGENTSTATE_LEASE.total_seconds() / RENEWALS_PER_LEASE)
