-- The public views: docs/reference/sql.md describes their columns.

-- Only NUL and lone surrogates are stored as \u escapes of these ranges.
CREATE FUNCTION clean_json(exact json) RETURNS jsonb IMMUTABLE PARALLEL SAFE
RETURN regexp_replace(
    replace(exact::text, '\\', '\u005c'), '\\u(0000|d[89a-f]..)', '\\ufffd', 'g'
)::jsonb;

CREATE VIEW agent_checkpoints AS
SELECT c.id AS checkpoint_id, c.organisation_id, b.conversation_id, b.number AS branch, c.position,
    (
        SELECT p.id FROM conversations_checkpoint p
        WHERE p.position = c.position - 1 AND p.branch_id = CASE
            WHEN c.position - 1 = b.fork_position THEN b.parent_id ELSE b.id END
    ) AS parent_checkpoint_id,
    c.run_id, c.owner_id AS user_id, m.username AS user_name, v.agent, c.agent_version,
    clean_json(c.payload) ->> 'role' AS role,
    clean_json(c.payload) ->> 'content' AS content,
    clean_json(c.payload) - 'provider' AS message,
    clean_json(c.state_change) AS state_change,
    c.imported, c.created_at
FROM conversations_checkpoint c
JOIN conversations_branch b ON b.id = c.branch_id
JOIN conversations_conversation v ON v.id = b.conversation_id
JOIN accounts_member m ON m.id = c.owner_id;

CREATE VIEW user_profiles AS
SELECT m.id AS user_id, m.organisation_id, m.username AS user_name, m.role, m.memory_paused,
    coalesce(known.preferences, '{}') AS preferences, known.memories, m.date_joined AS joined_at
FROM accounts_member m
CROSS JOIN LATERAL (
    SELECT jsonb_object_agg(key, clean_json(value)) FILTER (WHERE kind = 'preference') AS preferences,
        count(*) FILTER (WHERE kind IN ('fact', 'decision')) AS memories
    FROM memory_memory
    WHERE organisation_id = m.organisation_id AND owner_id = m.id AND superseded_at IS NULL
        AND coalesce(expires_at > agentstate_now(), true)
) known
WHERE m.is_active AND coalesce(m.id = (SELECT scope_member()), true);

CREATE VIEW execution_log AS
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

CREATE VIEW workflow_state AS
SELECT r.id AS run_id, r.organisation_id, r.conversation_id, b.number AS branch,
    r.sender_id AS user_id, m.username AS user_name, r.agent, r.status, r.detail, r.steps,
    r.input_tokens, r.output_tokens,
    latest.id AS checkpoint_id,
    (
        -- Each key's last write since the last snapshot, along the branch's path.
        SELECT coalesce(jsonb_object_agg(key, value) FILTER (WHERE value IS NOT NULL), '{}')
        FROM (
            SELECT DISTINCT ON (written.key) written.key, written.value
            FROM jsonb_array_elements(
                b.ancestry || jsonb_build_array(jsonb_build_array(b.id, latest.position))
            ) part
            JOIN conversations_checkpoint c ON c.branch_id = (part -> 0)::bigint
                AND c.position BETWEEN latest.position / 100 * 100 AND (part -> 1)::int
            CROSS JOIN LATERAL clean_json(c.state_change) change
            CROSS JOIN LATERAL (
                SELECT * FROM jsonb_each(coalesce(change -> 'snapshot', change -> 'set'))
                UNION ALL SELECT jsonb_array_elements_text(change -> 'unset'), NULL
            ) written
            ORDER BY written.key, c.position DESC
        ) keys
    ) AS state,
    ARRAY(
        SELECT a.id FROM approvals_approvalrequest a
        WHERE a.conversation_id = r.conversation_id AND a.run_id = r.id AND a.status = 'pending'
    ) AS pending_approval_ids,
    r.created_at, r.started_at, r.finished_at
FROM runtime_run r
JOIN conversations_branch b ON b.id = r.branch_id
JOIN accounts_member m ON m.id = r.sender_id
LEFT JOIN LATERAL (
    SELECT c.id, c.position FROM conversations_checkpoint c
    WHERE c.branch_id = r.branch_id AND c.run_id = r.id ORDER BY c.position DESC LIMIT 1
) latest ON true;
