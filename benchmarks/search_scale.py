"""Listing and searching with 1,000,000 messages stored, 100,000 of them one user's.

The recordings are imported once by the product, then copied in the database.
"""

from functools import partial

import psycopg

from benchmarks.harness import p95_of, product, report
from tests.support.cluster import AIRLINE

COPY = """
CREATE TEMP TABLE copies ON COMMIT DROP AS
SELECT c.id AS old, gen_random_uuid() AS new, c.current_branch_id AS old_branch,
    nextval('conversations_branch_id_seq') AS new_branch,
    now() - random() * interval '900 days' AS at
FROM conversations_conversation c, generate_series(1, {copies}) WHERE owner_id = {source};

INSERT INTO conversations_conversation SELECT (json_populate_record(c, json_build_object(
    'id', new, 'owner_id', {owner}, 'current_branch_id', new_branch, 'import_key', '',
    'updated_at', at
))).* FROM copies JOIN conversations_conversation c ON id = old;

INSERT INTO conversations_branch SELECT (json_populate_record(b, json_build_object(
    'id', new_branch, 'owner_id', {owner}, 'conversation_id', new
))).* FROM copies JOIN conversations_branch b ON id = old_branch;

WITH rows AS MATERIALIZED (
    SELECT nextval('conversations_checkpoint_id_seq') AS new_id, copies.*, k.*
    FROM copies JOIN conversations_checkpoint k ON branch_id = old_branch ORDER BY at, position
), checkpoints AS (
    INSERT INTO conversations_checkpoint
        (id, organisation_id, owner_id, branch_id, position, agent_version, payload)
    SELECT new_id, organisation_id, {owner}, new_branch, position, '', payload FROM rows
)
INSERT INTO conversations_passage
    (checkpoint_id, organisation_id, owner_id, conversation_id, at, terms)
SELECT new_id, p.organisation_id, {owner}, new, rows.at + position * interval '1s',
    ts_delete(terms, ARRAY['@{source}', '#' || replace(old::text, '-', '')])
        || array_to_tsvector(ARRAY['@{owner}', '#' || replace(new::text, '-', '')])
FROM rows JOIN conversations_passage p ON checkpoint_id = rows.id;
"""
SEARCHES = [
    "the",
    "reservation",
    "cancel insurance",
    "ZFA04Y",
    "zeppelin",
    "economy seattle baggage",
]


def main():
    with product() as opened, psycopg.connect(opened.privileged_url, autocommit=True) as database:
        from agentstate.conversations.importing import imports
        from tests.support.people import Team

        team = Team()
        source, *users = (team.add("user") for _ in range(11))
        with AIRLINE.open("rb") as file:
            imports.run_now(file, "", AIRLINE.stat().st_size, by=source.member)
        # Built afterwards only to save time.
        (index,) = database.execute("SELECT pg_get_indexdef('passage_terms'::regclass)").fetchone()
        database.execute("DROP INDEX passage_terms; SET maintenance_work_mem = '1GB'")
        for user in users:
            database.execute(COPY.format(copies=38, source=source.member.pk, owner=user.member.pk))
        for statement in (index, "VACUUM ANALYZE", "CHECKPOINT"):
            database.execute(statement)
        print(
            *database.execute("SELECT count(*) FROM conversations_checkpoint").fetchone(),
            "messages",
        )

        user = users[4]
        pages = ["/chats/", "/chats/?state=waiting", *(f"/chats/?q={words}" for words in SEARCHES)]
        for path in pages:
            report(f"{path}, p95", p95_of(partial(user.page, path)), "ms", at_most=100)
        for path in ["conversations/", *(f"conversations/?q={words}" for words in SEARCHES)]:
            report(f"API {path}, p95", p95_of(partial(user.get, path)), "ms", at_most=100)


if __name__ == "__main__":
    main()
