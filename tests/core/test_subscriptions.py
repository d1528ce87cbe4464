import asyncio
import random

from agentstate.core import valkey
from agentstate.core.subscriptions import Inbox, Subscriptions


def test_streams_come_and_go_while_the_connection_is_cut_and_one_that_stays_hears_again():
    chance = random.Random(1)

    async def come_and_go(subscriptions, channel):
        for _ in range(chance.randrange(8)):
            await asyncio.sleep(0)
        await subscriptions.add(inbox := Inbox(), [channel])
        await subscriptions.remove(inbox, [channel])

    async def listen():
        subscriptions = Subscriptions.of_this_loop()
        await subscriptions.add(inbox := Inbox(), [b"staying"])
        for _ in range(3):
            async with asyncio.timeout(20):
                while b"news" not in await inbox.take(0.05):
                    valkey.client().publish("staying", "news")
            valkey.client().client_kill_filter(_type="pubsub")
            await asyncio.gather(*(come_and_go(subscriptions, b"%d" % n) for n in range(50)))
            await inbox.take(0)
        return subscriptions is Subscriptions.of_this_loop()

    assert asyncio.run(listen())
