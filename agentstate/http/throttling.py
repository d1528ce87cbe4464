"""Limits each organisation's and each customer's requests per minute.

While Valkey is down, there is no limit.
"""

import time
from contextlib import suppress
from typing import Any

from django.conf import settings

from agentstate.accounts.models import Member
from agentstate.core import valkey
from agentstate.core.refusals import Refused


class TooMany(Refused):
    def __init__(self, who: str, limit: int) -> None:
        self.wait = 60 - int(time.time()) % 60
        super().__init__(f"{who} may make {limit:,} requests a minute. Try again in {self.wait} s.")


def count(member: Member, organisations_limit: int | None) -> None:
    if member.is_customer:  # First, so that their refused requests take nothing from the others.
        _count(f"customer:{member.pk}", "You", settings.AGENTSTATE_MAX_CUSTOMER_REQUESTS)
    limit = settings.AGENTSTATE_MAX_REQUESTS if organisations_limit is None else organisations_limit
    _count(str(member.organisation_id), "Your organisation", limit)


def _count(name: str, who: str, limit: int) -> None:
    key = f"agentstate:requests:{name}:{int(time.time()) // 60}"
    with suppress(*valkey.OUTAGES):
        made: Any = valkey.client().incr(key)
        if made == 1:
            valkey.client().expire(key, 120)
        if made > limit:
            raise TooMany(who, limit)
