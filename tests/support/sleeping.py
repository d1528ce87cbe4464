"""An installation whose database sleeps whenever it is left alone, as one that scales to zero."""

import json
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx

from agentstate import Agent, Approval, Call, tool
from tests.support import migrated
from tests.support.cluster import eventually
from tests.support.database_proxy import behind_a_proxy

QUIET = 3  # Seconds before the scheduler rests.
SILENCE = 4  # Seconds. Awake, the scheduler asks twice a second.
AHEAD = timedelta(seconds=QUIET + 3 * SILENCE)


@tool(approval=Approval(deadline=AHEAD))
def refund() -> str:
    return "Refunded."


def _step(turn):
    return Call("refund", {}) if turn.last.content == "Refund" else "Done."


shop = Agent("shop", step=_step, tools=[refund])


class Sleeper:
    """The last three methods give how many seconds late the installation acted."""

    def __init__(self, cluster, proxy):
        self.cluster, self.proxy, self.user = cluster, proxy, cluster.member("user")

    def fall_asleep(self):
        eventually(lambda: time.perf_counter() > self.proxy.last_heard + SILENCE, QUIET + 60)
        self.proxy.sleep()

    def stays_asleep_for(self, seconds):
        """Though it is monitored."""
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            for path in ("healthz", "readyz"):
                httpx.get(f"{self.cluster.url}/{path}", trust_env=False).raise_for_status()
            time.sleep(2)
        return self.proxy.is_asleep

    def message(self):
        began = time.monotonic()
        self.user.wait_for(self.user.ask("shop", "Hello"), "completed")
        return time.monotonic() - began

    def deadline(self):
        run = self.user.wait_for(self.user.ask("shop", "Refund"), "waiting")
        ((due,),) = self.cluster.sql("SELECT due_at FROM approvals_approvalrequest")
        return self._lateness(due, f"SELECT finished_at FROM runtime_run WHERE id = '{run['id']}'")

    def schedule(self):
        due = (datetime.now(UTC) + AHEAD + timedelta(minutes=1)).replace(second=0, microsecond=0)
        self.user.write("schedules/", agent="shop", content="Hi", cron=f"{due.minute} * * * *")
        return self._lateness(
            due, "SELECT finished_at FROM runtime_run JOIN runtime_tick ON run_id = runtime_run.id"
        )

    def _lateness(self, due, finished_at):
        """The query goes past the proxy, so nothing but the clock wakes the installation."""
        self.fall_asleep()
        assert datetime.now(UTC) < due, json.dumps(self.proxy.round_trips[-1].statements)
        (moment,) = eventually(lambda: [at for (at,) in self.cluster.sql(finished_at) if at], 120)
        return (moment - due).total_seconds()


@contextmanager
def sleeper(folder, **environment):
    migrated.copy_to(Path(folder, "data"))
    environment["AGENTSTATE_IDLE_SECONDS"] = QUIET
    with behind_a_proxy(folder, "--agents", __name__, **environment) as (cluster, proxy):
        yield Sleeper(cluster, proxy)
        assert "Traceback" not in cluster.output, cluster.output
