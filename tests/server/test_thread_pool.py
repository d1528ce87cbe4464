import asyncio
import threading

from agentstate.http import thread_pool


def test_a_burst_is_served_a_few_at_a_time_in_order(monkeypatch):
    monkeypatch.setattr(thread_pool, "TURN", 60)
    begun, go_on = [], threading.Event()

    async def burst():
        work = (
            thread_pool.in_thread(lambda n: begun.append(n) or go_on.wait(30), n) for n in range(20)
        )
        everything = asyncio.gather(*work)
        await asyncio.sleep(0.5)
        first = await thread_pool.in_thread_at_once(sorted, begun)
        go_on.set()
        await everything
        return first

    assert asyncio.run(burst()) == [*range(thread_pool.AT_ONCE)]
    assert sorted(begun) == [*range(20)]


def test_requests_that_wait_keep_no_other_out():
    all_have_begun = threading.Barrier(3 * thread_pool.AT_ONCE, timeout=30)

    async def wait():
        waits = (thread_pool.in_thread(all_have_begun.wait) for _ in range(all_have_begun.parties))
        return await asyncio.gather(*waits)

    assert len({*asyncio.run(wait())}) == all_have_begun.parties
