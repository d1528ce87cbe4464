"""Recall with 1,000,000 vectors stored: 10,000 of them one user's, and 20 another's.

Real turns are embedded once by the product, then copied with noise, each user's rows far apart.
"""

import json
import statistics
from functools import partial
from itertools import cycle

import numpy as np
import psycopg

from benchmarks.harness import LONG_CONVERSATIONS, p95_of, product, report
from benchmarks.recall import as_chats

USERS, EACH = 100, 10_000
SAMPLE = """
CREATE TEMP TABLE sample AS SELECT row_number() OVER (ORDER BY s.id) - 1 AS n, s.*, c.payload
FROM memory_snippet s JOIN conversations_checkpoint c ON c.id = checkpoint_id;
CREATE INDEX ON sample (n);
CREATE TEMP TABLE noise AS SELECT k, ARRAY(
    SELECT (random() - 0.5) * 0.04 + 0 * k FROM generate_series(1, 384)
)::halfvec AS offset_by FROM generate_series(0, 996) k;
"""
COPY = """
WITH made AS MATERIALIZED (
    SELECT nextval('conversations_checkpoint_id_seq') AS new_id, number, who, sample.*,
        l2_normalize(vector + offset_by) AS moved
    FROM generate_series(%(first)s::int, %(last)s::int) number
    JOIN sample ON n = number %% %(samples)s JOIN noise ON k = number %% 997
    CROSS JOIN unnest(%(users)s::bigint[]) who ORDER BY number, who
), said AS (
    INSERT INTO conversations_checkpoint
        (id, organisation_id, owner_id, branch_id, position, agent_version, payload)
    SELECT new_id, organisation_id, who, branch_id, new_id, '', payload FROM made
    WHERE who = ANY (%(asking)s)
)
INSERT INTO memory_snippet (
    organisation_id, owner_id, shelf, at, conversation_id, checkpoint_id, branch_id, position,
    is_reply, outdated, awaits_distillation, start, "end", terms, model, vector
)
SELECT organisation_id, who, shelf, at, conversation_id, new_id, 1 + number / 20, number %% 20,
    is_reply, false, false, start, "end", terms, model, moved FROM made
"""


def agreement(database, user, questions):
    """How many of an exact search's ten nearest are among the product's ten nearest."""
    from django.conf import settings

    from agentstate.accounts import scope
    from agentstate.memory import embedders
    from agentstate.memory.models import Shelf
    from agentstate.memory.scanning import Scan

    model, shares = settings.AGENTSTATE_EMBEDDINGS, []
    theirs = (
        "SELECT id, vector::text FROM memory_snippet WHERE organisation_id = %s AND owner_id = %s"
    )
    ids, texts = zip(
        *database.execute(theirs, [user.member.organisation_id, user.member.pk]), strict=True
    )
    matrix = np.array(list(map(json.loads, texts)))
    for vector in embedders.embed(model, questions, timeout=60):
        with scope.of_member(user.member):
            found, _ = Scan(user.member, [Shelf.TURN]).similarities(model, vector)
        exact = np.array(ids)[np.argsort(-(matrix @ vector))[:10]]
        shares.append(len({*exact} & {*found.id[np.argsort(-found.value)[:10]]}) / 10)
    return statistics.mean(shares)


def main():
    conversations = json.loads(LONG_CONVERSATIONS.read_text())
    questions = [
        asked["question"]
        for conversation in conversations
        for asked in conversation["questions"][:20]
    ]
    with product() as opened, psycopg.connect(opened.privileged_url, autocommit=True) as database:
        from agentstate.memory import vectors
        from tests.support.people import Team, take_in

        team = Team()
        source, few, *users = (team.add("user") for _ in range(USERS + 2))
        take_in(source, [chat for conversation in conversations for chat in as_chats(conversation)])
        vectors.fill()
        database.execute(SAMPLE)
        (samples,) = database.execute("SELECT count(*) FROM sample").fetchone()
        values = {"samples": samples, "asking": [few.member.pk, users[0].member.pk]}
        database.execute(COPY, values | {"first": 1, "last": 20, "users": [few.member.pk]})
        for first in range(0, EACH, 500):
            everyone = {"users": [user.member.pk for user in users]}
            database.execute(COPY, values | everyone | {"first": first, "last": first + 499})
        for statement in ("VACUUM ANALYZE", "CHECKPOINT"):
            database.execute(statement)
        print(*database.execute("SELECT count(vector) FROM memory_snippet").fetchone(), "vectors")
        for name, user in [("10,000", users[0]), ("20", few)]:
            ask = partial(
                lambda user, endless: user.recall(next(endless), rerank=False),
                user,
                cycle(questions),
            )
            assert user.recall(questions[0], rerank=False)["results"]
            report(f"a user with {name}: recall, p95", p95_of(ask, 100), "ms", at_most=50)
            share = agreement(database, user, questions)
            report(f"a user with {name}: share of an exact search", share, at_least=0.95)


if __name__ == "__main__":
    main()
