"""What a request costs, by the list prices that genai-prices knows."""

from contextlib import suppress
from decimal import Decimal
from typing import Any

import genai_prices


def by_name(usage: Any, *names: str) -> Decimal | None:
    """By the first of a model's names that has a price, whichever gateway it came through."""
    for name in names:
        for spelling in (name, name.rpartition("/")[2]):  # Gateways put the vendor in front.
            with suppress(LookupError, ValueError):
                return genai_prices.calc_price(usage, spelling).total_price
    return None
