import asyncio
import statistics
from contextlib import AsyncExitStack
from itertools import cycle

import pytest

from tests.support.database_proxy import behind_a_proxy
from tests.support.page_users import InstantModel, sign_in, turns

TEXTS = ["Please move my flight from Boston.", "Keep the aisle seat.", "Is that flight full?"]


@pytest.mark.slow
def test_the_model_is_asked_within_fifteen_round_trips_and_the_message_is_embedded_once(tmp_path):
    async def chat():
        async with AsyncExitStack() as stack:
            return [one async for one in turns(sign_in(cluster, 2, 4), model, cycle(TEXTS), stack)]

    with InstantModel() as model:
        settings = {"BANK": tmp_path, **model.environment}
        with behind_a_proxy(tmp_path, "--agents", "tests.support.agents", **settings) as running:
            cluster, proxy = running
            times = asyncio.run(chat())[12:]
            (scheduler,) = cluster.processes("processes scheduler")
            trips = [proxy.between(sent, asked, but_for=scheduler) for sent, asked, _ in times]
    assert 5 < statistics.median(map(len, trips)) <= 15
    kept = [any("SET model" in said for one in turn for said in one.statements) for turn in trips]
    assert kept[-1], "The vector that recall made is not stored with the message."
