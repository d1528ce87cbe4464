"""The inbox at 10,000 pending requests, and at a tenth. Half are in a queue, half for managers."""

import gc
from functools import partial

import psycopg

from benchmarks.harness import p95_of, product, report

REQUESTS = """
INSERT INTO approvals_approvalrequest
SELECT (json_populate_record(model, json_build_object(
    'id', gen_random_uuid(), 'due_at', now() + random() * interval '7 days',
    'requester_id', (%(users)s::bigint[])[1 + n %% 200], 'digest', md5(random()::text),
    'named_members',
    CASE WHEN is_named THEN ARRAY[(%(managers)s::bigint[])[1 + n %% 20]] ELSE '{}' END,
    'arguments', json_build_object(
        'order_id', 'A-' || n, 'amount', (n * 37 %% 500) || '.50',
        'currency', (ARRAY['EUR', 'USD', 'CHF'])[1 + n %% 3]
    )
))).* FROM approvals_approvalrequest model, generate_series(1, %(count)s) n WHERE id = %(model)s
"""


def main():
    with product() as opened, psycopg.connect(opened.privileged_url, autocommit=True) as database:
        from tests.support.people import Team

        team = Team()
        reviewer, deputy, admin = team.add("reviewer"), team.add("user"), team.add("admin")
        managers, users = ([team.add("user") for _ in range(count)] for count in (20, 200))
        for principal in (reviewer, managers[0]):
            principal.name_deputy(deputy)
        models = [users[0].file("refund"), users[0].file("grant", by=[managers[0].name])]
        ids = {
            "users": [user.member.pk for user in users],
            "managers": [manager.member.pk for manager in managers],
        }
        pages = {
            "a reviewer's": (reviewer, ""),
            "a manager's": (managers[0], ""),
            "a deputy's, for both": (deputy, ""),
            "an admin's, all pending": (admin, "?tab=pending"),
            "one user": (reviewer, f"?user={users[3].name}"),
            "filtered by an argument": (reviewer, "?argument=amount&test=at_most&value=50"),
            "sorted by an argument": (reviewer, "?sort=amount"),
            "grouped by an argument": (reviewer, "?group=currency"),
        }
        times = []
        for count in (499, 4500):
            for model in models:
                database.execute(REQUESTS, ids | {"count": count, "model": model["id"]})
            database.execute("VACUUM ANALYZE")
            gc.freeze()  # As the server does, or each full collection walks all that was imported.
            times.append(
                {
                    name: p95_of(partial(who.page, f"/approvals/{query}"))
                    for name, (who, query) in pages.items()
                }
            )
    for name in pages:
        report(f"{name}, p95", times[1][name], "ms", at_most=100)
        report("    against a tenth of the size", times[1][name] / times[0][name], "x")


if __name__ == "__main__":
    main()
