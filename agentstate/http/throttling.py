"""Limits each organisation's requests per minute. While Valkey is down, there is no limit."""

import time
from contextlib import suppress
from typing import Any

from django.conf import settings

from agentstate.core import valkey
from agentstate.core.refusals import Refused


class TooMany(Refused):
    def __init__(self, limit: int) -> None:
        self.wait = 60 - int(time.time()) % 60
        super().__init__(
            f"Your organisation may make {limit:,} requests a minute. Try again in {self.wait} s."
        )


def count(organisation_id: int, limit: int | None) -> None:
    limit = settings.AGENTSTATE_MAX_REQUESTS if limit is None else limit
    key = f"agentstate:requests:{organisation_id}:{int(time.time()) // 60}"
    with suppress(*valkey.OUTAGES):
        made: Any = valkey.client().incr(key)
        if made == 1:
            valkey.client().expire(key, 120)
        if made > limit:
            raise TooMany(limit)
