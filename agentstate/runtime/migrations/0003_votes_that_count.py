from django.db import migrations

SQL = """
CREATE OR REPLACE VIEW execution_log AS
SELECT t.id AS call_id, t.organisation_id, t.conversation_id, t.run_id, t.checkpoint_id,
    c.id AS result_checkpoint_id, r.sender_id AS user_id, m.username AS user_name, r.agent,
    t.agent_version, t.tool, t.effect, clean_json(t.arguments) AS arguments,
    clean_json(c.payload) ->> 'content' AS result, t.status AS outcome, t.attempts,
    t.cache_hit, t.started_at, t.finished_at, t.finished_at - t.started_at AS duration,
    a.id AS approval_id, a.status AS approval_status, votes.approved_by, votes.approval_comments
FROM runtime_toolcall t
JOIN runtime_run r ON r.id = t.run_id
JOIN accounts_member m ON m.id = r.sender_id
LEFT JOIN conversations_checkpoint c ON c.branch_id = t.branch_id AND c.position = t.position
LEFT JOIN approvals_approvalrequest a ON a.id = coalesce(t.approval_id, t.confirmation_id)
LEFT JOIN LATERAL (
    SELECT array_agg(reviewer.username::text ORDER BY vote.id) AS approved_by,
        array_agg(clean_json(vote.comment) #>> '{}' ORDER BY vote.id) AS approval_comments
    FROM approvals_activity vote JOIN accounts_member reviewer ON reviewer.id = vote.actor_id
    WHERE vote.request_id = a.id AND vote.revision = a.revision AND vote.kind = 'voted'
        AND NOT vote.retracted
) votes ON true;
"""


class Migration(migrations.Migration):
    dependencies = [
        ("approvals", "0002_retracted_votes"),
        ("runtime", "0002_unsure_failures"),
    ]

    operations = [migrations.RunSQL(SQL)]
