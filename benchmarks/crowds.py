"""200 runs that wait on a slow model at once; and a live run beside another member's flood, and
among 100,000 that sleep."""

import statistics
import tempfile
import threading
import time

from benchmarks.harness import report
from tests.support.cluster import Cluster, eventually
from tests.support.provider import Provider, Says

CONNECTIONS = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'agentstate'"
SLEEPERS = """
CREATE TEMP TABLE made AS SELECT gen_random_uuid() AS run, gen_random_uuid() AS chat,
    nextval('conversations_branch_id_seq') AS branch FROM generate_series(1, 100000);
BEGIN;
INSERT INTO conversations_conversation SELECT (json_populate_record(c, json_build_object(
    'id', chat, 'current_branch_id', branch
))).* FROM made, conversations_conversation c WHERE c.id = '{conversation}';
INSERT INTO conversations_branch SELECT (json_populate_record(b, json_build_object(
    'id', branch, 'conversation_id', chat
))).* FROM made, conversations_branch b WHERE b.conversation_id = '{conversation}';
INSERT INTO runtime_run SELECT (json_populate_record(r, json_build_object(
    'id', run, 'conversation_id', chat, 'branch_id', branch,
    'due_at', due_at + random() * interval '9d'
))).* FROM made, runtime_run r WHERE r.id = '{id}';
INSERT INTO runtime_toolcall SELECT (json_populate_record(t, json_build_object(
    'id', gen_random_uuid(), 'run_id', run, 'conversation_id', chat, 'branch_id', branch
))).* FROM made, runtime_toolcall t WHERE t.run_id = '{id}';
COMMIT;
"""


def started(folder, provider):
    settings = {"BANK": folder, **provider.environment}
    return Cluster(folder, "--agents", "tests.support.agents", **settings)


def live_run(cluster, user):
    user.wait_for(run := user.ask("scripted", '[["look", {"order": "1"}]]'), "completed")
    query = "SELECT extract(epoch FROM finished_at - created_at) FROM runtime_run WHERE id = %s"
    return 1000 * float(cluster.sql(query, [run["id"]])[0][0])


def waiting_on_a_model():
    hold, asked = threading.Event(), []

    def slowly(request):
        asked.append(request)
        return Says("At last.", hold=hold)

    with (
        tempfile.TemporaryDirectory() as folder,
        Provider(slowly) as provider,
        started(folder, provider) as cluster,
    ):
        user, connections = cluster.member("user"), []
        runs = [user.ask("modelled", f"Question {number}") for number in range(200)]
        eventually(
            lambda: connections.append(cluster.sql(CONNECTIONS)[0][0]) or len(asked) == 200, 120
        )
        for _ in range(20):
            time.sleep(0.5)
            connections.append(cluster.sql(CONNECTIONS)[0][0])
        assert cluster.sql("SELECT count(*) FROM runtime_run WHERE status = 'running'") == [(200,)]
        memory = sum(worker.memory_info().rss for worker in cluster.workers()) / 2**20
        hold.set()
        for run in runs:
            user.wait_for(run, "completed", 120)
        assert len(asked) == 200
    report("200 runs waiting on a model: workers' resident memory", memory, "MiB", at_most=1024)
    report("    most connections, of all processes", max(connections), at_most=30)


def beside_a_flood():
    """One member has sent to more chats than there are places, and the model does not answer."""
    hold = threading.Event()
    with (
        tempfile.TemporaryDirectory() as folder,
        Provider(lambda request: Says("At last.", hold=hold)) as provider,
        started(folder, provider) as cluster,
    ):
        flooder, other = cluster.member("flooder"), cluster.member("other")

        def median_run():
            return statistics.median([live_run(cluster, other) for _ in range(40)][10:])

        alone = median_run()
        flood = [flooder.ask("modelled", f"Question {number}") for number in range(450)]
        beside = median_run()
        hold.set()
        for run in flood:
            flooder.wait_for(run, "completed", 240)
    report(
        f"a run beside another member's 450 ({beside:.1f} ms against {alone:.1f})",
        beside / alone,
        "x",
    )


def among_sleepers():
    """Two whole installations, asked in turns."""
    with tempfile.TemporaryDirectory() as folder, Provider() as provider:
        quiet = {"AGENTSTATE_EMBEDDINGS": "none", "BANK": folder, **provider.environment}
        options = ["--agents", "tests.support.agents"]
        with (
            Cluster(f"{folder}/a", *options, **quiet) as empty,
            Cluster(f"{folder}/b", *options, **quiet) as full,
        ):
            sides = [(cluster, cluster.member("user")) for cluster in (empty, full)]
            user = sides[1][1]
            full.sql(
                SLEEPERS.format(
                    **user.wait_for(
                        user.ask("scripted", '[["sleep", {"seconds": 86400}]]'), "waiting"
                    )
                )
            )
            for statement in ("VACUUM ANALYZE", "CHECKPOINT"):
                full.sql(statement)
            times = [[live_run(*side) for side in sides] for _ in range(220)][20:]
    alone, among = map(statistics.median, zip(*times, strict=True))
    report(
        f"a run among 100,000 sleeping ({among:.1f} ms against {alone:.1f})",
        among / alone,
        "x",
        at_most=1.1,
    )


if __name__ == "__main__":
    waiting_on_a_model()
    beside_a_flood()
    among_sleepers()
