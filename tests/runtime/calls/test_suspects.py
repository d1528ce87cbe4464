import importlib.util
import threading
import uuid

from agentstate.core import valkey
from agentstate.runtime.calls import suspects
from tests.support.cluster import eventually


def test_another_worker_learns_of_earlier_suspects_and_is_told_of_later_ones():
    other = importlib.util.module_from_spec(suspects.__spec__)  # With a copy of its own.
    suspects.__spec__.loader.exec_module(other)
    other._FETCH_ANYWAY_AFTER = 3600
    suspects.add(agent := uuid.uuid4().hex, "earlier", suspects.SUSPECTED_FOR)
    (following := threading.Thread(target=other.follow, daemon=True)).start()
    eventually(lambda: other.is_suspected(agent, "earlier"))

    suspects.add(agent, "later", suspects.CONFIRMED_FOR)
    eventually(lambda: other.is_confirmed(agent, "later"), 10)
    assert not other.is_confirmed(agent, "earlier")

    valkey.client().client_kill_filter(_type="pubsub")
    eventually(lambda: not following.is_alive(), 10)
