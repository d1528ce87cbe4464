"""The audit explorer at 1,000,000 events, and at a tenth.

Events are made in bulk from the airline recordings' tool calls, then sealed by the product.
"""

import json
import os
import subprocess
import sys
from functools import partial

import psycopg

from benchmarks.harness import p95_of, product, recordings, report

EVENTS = """
WITH made AS (
    SELECT nextval('audit_event_id_seq') AS id, n, sample.*,
        (%(users)s::bigint[])[1 + n / 7 %% 200] AS user_id, uuid_send(gen_random_uuid()) AS salt
    FROM generate_series(%(first)s::int, %(last)s::int) n JOIN sample ON number = n %% %(samples)s
), events AS (
    INSERT INTO audit_event (
        id, organisation_id, at, action, user_id, agent, tool, outcome, facts, content_digest
    )
    SELECT id, %(organisation)s, now() - (1000000 - n) * interval '5s', 'tool.called', user_id,
        'agent-' || n %% 5, tool, CASE WHEN n %% 97 = 0 THEN 'failed' ELSE 'succeeded' END,
        jsonb_build_object('duration_ms', n %% 900, 'reviewers',
            CASE WHEN n %% 11 = 0 THEN jsonb_build_array(%(reviewer)s::bigint) ELSE '[]' END),
        sha256(salt || convert_to(body, 'UTF8'))
    FROM made
), contents AS (
    INSERT INTO audit_content (event_id, organisation_id, salt, body)
    SELECT id, %(organisation)s, salt, body::json FROM made
)
INSERT INTO audit_unsealed (event_id, organisation_id) SELECT id, %(organisation)s FROM made
"""
# These events have no transcript behind them, so the chain is verified without a cross-check.
WHOLE_RECORD = """
import django, sys; django.setup()
from agentstate.audit import export, explorer, verification
organisation = int(sys.argv[1])
if sys.argv[2] == "verify":
    assert not verification.verify(organisation, cross_check=lambda events: {}).problem
else:
    assert sum(map(len, export.export(explorer.Query(organisation), "csv", by=None)))
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def samples():
    for recording in recordings():
        for asked, told in zip(recording["messages"], recording["messages"][1:], strict=False):
            if told["role"] == "tool":
                arguments = json.loads(asked["tool_calls"][0]["function"]["arguments"])
                body = {"arguments": arguments, "decisions": [], "result": told["content"][:300]}
                yield told["name"], json.dumps(body)


def measure(pages):
    return {name: p95_of(partial(who.page, path)) for name, (who, path) in pages.items()}


def peak_memory(organisation, job):
    command = [sys.executable, "-c", WHOLE_RECORD, str(organisation), job]
    return (
        int(subprocess.run(command, env=os.environ, capture_output=True, check=True).stdout) / 1024
    )


def main():
    with product() as opened, psycopg.connect(opened.privileged_url, autocommit=True) as database:
        from agentstate.audit import chain
        from tests.support.people import Team

        team = Team()
        reviewer, admin, users = (
            team.add("reviewer"),
            team.add("admin"),
            [team.add("user") for _ in range(200)],
        )
        rows = [(number, *sample) for number, sample in enumerate(samples())]
        database.execute("CREATE TEMP TABLE sample (number int, tool text, body text)")
        database.cursor().executemany("INSERT INTO sample VALUES (%s, %s, %s)", rows)
        values = {
            "organisation": team.organisation.pk,
            "users": [user.member.pk for user in users],
            "reviewer": reviewer.member.pk,
            "samples": len(rows),
        }
        pages = {
            "explorer": (admin, "/audit/"),
            "explorer, user and agent": (admin, f"/audit/?user={users[3].name}&agent=agent-1"),
            "explorer, tool and outcome": (admin, "/audit/?tool=cancel_reservation&outcome=failed"),
            "explorer, reviewer": (admin, f"/audit/?reviewer={reviewer.name}"),
            "explorer, common word": (admin, "/audit/?text=economy"),
            "explorer, rare word": (admin, "/audit/?text=ZFA04Y"),
            "explorer, absent word": (admin, "/audit/?text=zeppelin"),
        }
        times, memory = [], []
        for first, last in [(1, 100_000), (100_001, 1_000_000)]:
            database.execute(EVENTS, values | {"first": first, "last": last})
            database.execute("ANALYZE")
            chain.seal(team.organisation.pk)
            database.execute("VACUUM ANALYZE")
            database.execute("CHECKPOINT")
            times.append(measure(pages))
            memory.append(
                {job: peak_memory(team.organisation.pk, job) for job in ("verify", "export")}
            )

    for name in pages:
        report(f"{name}, p95", times[1][name], "ms", at_most=100)
        report("    against a tenth of the size", times[1][name] / times[0][name], "x", at_most=2)
    for job in memory[0]:
        report(f"{job}, peak memory ({memory[0][job]:.0f} MiB at a tenth)", memory[1][job], "MiB")


if __name__ == "__main__":
    main()
