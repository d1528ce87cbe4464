"""What a request costs, by the list prices that genai-prices knows."""

from contextlib import suppress
from decimal import Decimal
from typing import Any

import genai_prices


def by_name(usage: Any, *names: str) -> Decimal | None:
    """The cost under the first of these model names that has a price, ignoring a
    gateway's prefix."""
    for name in names:
        for spelling in (name, name.rpartition("/")[2]):  # Gateways put the vendor in front.
            with suppress(LookupError, ValueError):
                return genai_prices.calc_price(usage, spelling).total_price
    return None
