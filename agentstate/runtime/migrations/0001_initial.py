import datetime
import uuid

import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import agentstate.core.clock
import agentstate.core.exact
import agentstate.core.policies

LEASES = """
CREATE FUNCTION running_in(organisation bigint) RETURNS bigint STABLE LANGUAGE plpgsql AS $$ BEGIN
    RETURN count(*) FILTER (WHERE due_at + interval '0s' > agentstate_now())  -- Not by run_due.
    FROM runtime_run WHERE organisation_id = organisation AND claimed_at IS NOT NULL;
END $$;

CREATE FUNCTION claim(run uuid, lease interval, default_limit int)
RETURNS TABLE (follows_crash boolean, is_crowded boolean, was_queued boolean) LANGUAGE plpgsql AS $$
DECLARE
    due record;
    room bigint;
BEGIN
    SELECT organisation_id, status, claimed_at IS NOT NULL AS crashed INTO due FROM runtime_run
    WHERE id = run AND due_at <= agentstate_now() FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    -- Frozen with a lock held, this worker would keep every other one waiting.
    SET LOCAL idle_in_transaction_session_timeout = '5s';
    PERFORM pg_advisory_xact_lock(3, due.organisation_id::int);
    SELECT coalesce(max_runs, default_limit) - running_in(id) INTO room
    FROM accounts_organisation WHERE id = due.organisation_id;
    IF room > 0 THEN
        UPDATE runtime_run SET status = 'running', detail = '', epoch = epoch + 1,
            crashes = crashes + due.crashed::int,
            worked = worked + coalesce(greatest(due_at - lease - claimed_at, '0s'), '0s'),
            claimed_at = agentstate_now(), due_at = agentstate_now() + lease
        WHERE id = run;
        RETURN QUERY SELECT due.crashed, room = 1, due.status = 'queued';
    END IF;
END $$;

-- Takes the locks in the order that everyone does. No row: the lease is lost.
CREATE FUNCTION fence(conversation uuid, run uuid, held_epoch int)
RETURNS TABLE (must_stop boolean, must_pause boolean) LANGUAGE plpgsql AS $$ BEGIN
    SET LOCAL idle_in_transaction_session_timeout = '5s';
    PERFORM FROM conversations_conversation WHERE id = conversation FOR NO KEY UPDATE;
    RETURN QUERY SELECT stop_requested, paused FROM runtime_run
    WHERE id = run AND epoch = held_epoch FOR NO KEY UPDATE;
END $$;
"""

# Each gives no row if the lease is lost.
STEPS = """
CREATE FUNCTION append_step(
    organisation bigint, run uuid, held_epoch int,
    at_position int, version text, schema_version int, message json, change json, terms text,
    tokens_in bigint, tokens_out bigint
) RETURNS TABLE (checkpoint bigint, must_pause boolean) LANGUAGE plpgsql AS $$
DECLARE
    scope text := set_scope(organisation);
    held record;
BEGIN
    UPDATE runtime_run SET steps = steps + 1, failures = 0, crashes = 0,
        input_tokens = input_tokens + tokens_in, output_tokens = output_tokens + tokens_out
    WHERE id = run AND epoch = held_epoch
    RETURNING owner_id, branch_id, conversation_id, paused INTO held;
    IF FOUND THEN
        checkpoint := add_checkpoint(
            organisation, held.owner_id, held.conversation_id, held.branch_id, run,
            at_position, version, schema_version, message, change, terms
        );
        must_pause := held.paused;
        RETURN NEXT;
    END IF;
END $$;

-- A reply with one call that its tool lets through. The intent commits with the reply, unless an
-- admin's rule or a twin on another branch may stand in the way: then the gates look at it.
CREATE FUNCTION enter_call(
    organisation bigint, run uuid, held_epoch int,
    at_position int, version text, schema_version int, message json, change json, terms text,
    tokens_in bigint, tokens_out bigint,
    conversation uuid, owner bigint, branch bigint,
    call uuid, name text, its_effect text, its_arguments json, its_digest text
) RETURNS TABLE (checkpoint bigint, started timestamptz) LANGUAGE plpgsql AS $$
DECLARE
    scope text := set_scope(organisation);
    must_pause boolean;
BEGIN
    PERFORM FROM conversations_conversation WHERE id = conversation FOR NO KEY UPDATE;
    SELECT * INTO checkpoint, must_pause FROM append_step(
        organisation, run, held_epoch, at_position, version, schema_version, message, change, terms,
        tokens_in, tokens_out
    );
    IF NOT FOUND THEN
        RETURN;
    END IF;
    IF NOT must_pause AND NOT EXISTS (
        SELECT FROM approvals_rule WHERE organisation_id = organisation AND tool = name
    ) AND (its_effect = 'read' OR NOT EXISTS (
        SELECT FROM runtime_toolcall WHERE conversation_id = conversation AND unreported
        UNION ALL SELECT FROM conversations_branch
        WHERE conversation_id = conversation AND number > 1
    )) THEN
        started := agentstate_now();
    END IF;
    INSERT INTO runtime_toolcall (
        id, organisation_id, owner_id, conversation_id, branch_id, run_id, checkpoint_id, position,
        agent_version, tool, effect, arguments, digest, status, attempts, started_at,
        cache_hit, unreported
    ) VALUES (
        call, organisation, owner, conversation, branch, run, checkpoint, at_position + 1,
        version, name, its_effect, its_arguments, its_digest,
        CASE WHEN started IS NULL THEN 'pending' ELSE 'started' END, (started IS NOT NULL)::int,
        started, false, false
    );
    RETURN NEXT;
END $$;

-- The result of a call that had no request and made no file. It does nothing if the run is to stop.
CREATE FUNCTION close_call(
    organisation bigint, run uuid, held_epoch int,
    at_position int, version text, schema_version int, message json, change json, terms text,
    conversation uuid, call uuid, outcome text, event jsonb
) RETURNS SETOF boolean LANGUAGE plpgsql AS $$
DECLARE
    scope text := set_scope(organisation);
    must_stop boolean;
    closed record;
BEGIN
    PERFORM FROM conversations_conversation WHERE id = conversation FOR NO KEY UPDATE;
    SELECT stop_requested INTO must_stop FROM runtime_run
    WHERE id = run AND epoch = held_epoch FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    IF NOT must_stop THEN
        UPDATE runtime_toolcall SET status = outcome, finished_at = agentstate_now() WHERE id = call
        RETURNING owner_id, branch_id, finished_at - started_at AS duration INTO closed;
        PERFORM record_event(jsonb_set(
            event, '{facts,duration_ms}', to_jsonb(round(extract(epoch FROM closed.duration) * 1000))
        ) || jsonb_build_object('checkpoint_id', add_checkpoint(
            organisation, closed.owner_id, conversation, closed.branch_id, run,
            at_position, version, schema_version, message, change, terms
        )));
    END IF;
    RETURN NEXT NOT must_stop;
END $$;

CREATE FUNCTION extend_hosted_thread(
    organisation bigint, run uuid, held_epoch int,
    conversation uuid, version text, steps_taken int, tokens_in bigint, tokens_out bigint, entries jsonb
) RETURNS SETOF json LANGUAGE plpgsql AS $$ BEGIN
    PERFORM set_scope(organisation);
    UPDATE runtime_run SET steps = steps + steps_taken,
        crashes = CASE steps_taken WHEN 0 THEN crashes ELSE 0 END,
        input_tokens = input_tokens + tokens_in, output_tokens = output_tokens + tokens_out
    WHERE id = run AND epoch = held_epoch;
    IF FOUND THEN
        RETURN QUERY SELECT json_agg(extend_thread(conversation, run, version, entry))
        FROM jsonb_array_elements(entries) entry;
    END IF;
END $$;
"""

# Only NUL and lone surrogates are stored as \\u escapes of these ranges.
CLEAN_JSON = r"""
CREATE FUNCTION clean_json(exact json) RETURNS jsonb IMMUTABLE PARALLEL SAFE
RETURN regexp_replace(
    replace(exact::text, '\\', '\u005c'), '\\u(0000|d[89a-f]..)', '\\ufffd', 'g'
)::jsonb;
"""

VIEWS = """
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
"""


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0001_initial"),
        ("approvals", "0001_initial"),
        ("conversations", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Run",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("agent", models.CharField(max_length=64)),
                ("input", agentstate.core.exact.ExactField(null=True)),
                ("asked_with", agentstate.core.exact.ExactField(null=True)),
                ("declaration", agentstate.core.exact.ExactField(null=True)),
                ("input_digest", models.CharField(blank=True, max_length=64)),
                ("idempotency_key", models.CharField(blank=True, max_length=255)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("waiting", "Waiting"),
                            ("needs_attention", "Needs Attention"),
                            ("completed", "Completed"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="queued",
                        max_length=15,
                    ),
                ),
                ("detail", models.TextField(blank=True)),
                ("steps", models.IntegerField(default=0)),
                ("failures", models.IntegerField(default=0)),
                ("crashes", models.IntegerField(default=0)),
                ("input_tokens", models.BigIntegerField(default=0)),
                ("output_tokens", models.BigIntegerField(default=0)),
                ("worked", models.DurationField(default=datetime.timedelta(0))),
                ("stop_requested", models.BooleanField(default=False)),
                ("paused", models.BooleanField(default=False)),
                ("epoch", models.IntegerField(default=0)),
                ("due_at", models.DateTimeField(null=True)),
                ("claimed_at", models.DateTimeField(null=True)),
                ("created_at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                ("started_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                (
                    "branch",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="runs",
                        to="conversations.branch",
                    ),
                ),
                (
                    "conversation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="runs",
                        to="conversations.conversation",
                    ),
                ),
                (
                    "organisation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "sender",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("due_at", None), _negated=True),
                        fields=["organisation", "due_at"],
                        name="run_due",
                    ),
                    models.Index(
                        condition=models.Q(("claimed_at", None), _negated=True),
                        fields=["organisation"],
                        name="run_claimed",
                    ),
                    models.Index(
                        fields=["organisation", "status", "created_at"], name="run_by_status"
                    ),
                    models.Index(fields=["organisation", "created_at", "id"], name="run_by_time"),
                    models.Index(fields=["branch", "created_at"], name="run_by_branch"),
                    models.Index(fields=["owner", "created_at", "id"], name="run_by_owner"),
                    models.Index(
                        condition=models.Q(("finished_at", None)),
                        fields=["branch"],
                        name="run_unfinished",
                    ),
                ],
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="run_scope",
                    ),
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND conversation_id = ANY ((SELECT scope_conversations())::uuid[])",
                        command="SELECT",
                        name="run_shared",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("finished_at", None), ("started_at__isnull", False)),
                        fields=("branch",),
                        name="one_active_run_per_branch",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("idempotency_key", ""), _negated=True),
                        fields=("conversation", "idempotency_key"),
                        name="message_sent_once",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="ToolCall",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("checkpoint_id", models.BigIntegerField()),
                ("position", models.IntegerField()),
                ("agent_version", models.CharField(max_length=64)),
                ("tool", models.CharField(max_length=64)),
                ("effect", models.CharField(blank=True, max_length=13)),
                ("arguments", agentstate.core.exact.ExactField(null=True)),
                ("digest", models.CharField(blank=True, max_length=64)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("started", "Started"),
                            ("unknown", "Unknown"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("rejected", "Rejected"),
                            ("expired", "Expired"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="pending",
                        max_length=9,
                    ),
                ),
                ("attempts", models.SmallIntegerField(default=0)),
                ("progress", agentstate.core.exact.ExactField(null=True)),
                ("cache_hit", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                ("started_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                ("unreported", models.BooleanField(default=False)),
                ("late_result", agentstate.core.exact.ExactField(null=True)),
                (
                    "approval",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="approvals.approvalrequest",
                    ),
                ),
                (
                    "branch",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="calls",
                        to="conversations.branch",
                    ),
                ),
                (
                    "confirmation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="approvals.approvalrequest",
                    ),
                ),
                (
                    "conversation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="calls",
                        to="conversations.conversation",
                    ),
                ),
                (
                    "organisation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="calls",
                        to="runtime.run",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(
                            ("status__in", ["started", "unknown", "succeeded"]),
                            models.Q(("effect", "read"), _negated=True),
                        ),
                        fields=["conversation", "branch", "position"],
                        name="call_effects",
                    ),
                    models.Index(
                        condition=models.Q(
                            ("cache_hit", False), ("effect", "read"), ("status", "succeeded")
                        ),
                        fields=["digest", "started_at"],
                        name="call_cache",
                    ),
                    models.Index(
                        condition=models.Q(("unreported", True)),
                        fields=["conversation"],
                        name="call_untold",
                    ),
                    models.Index(
                        condition=models.Q(("status", "unknown")),
                        fields=["organisation"],
                        name="call_unknown",
                    ),
                ],
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="toolcall_scope",
                    ),
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND conversation_id = ANY ((SELECT scope_conversations())::uuid[])",
                        command="SELECT",
                        name="toolcall_shared",
                    ),
                    models.UniqueConstraint(
                        fields=("branch", "position"), name="one_call_per_result"
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="OutsideEvent",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=200)),
                ("data", agentstate.core.exact.ExactField(null=True)),
                ("idempotency_key", models.CharField(blank=True, max_length=255)),
                ("created_at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                ("taken_at", models.DateTimeField(null=True)),
                (
                    "conversation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="outside_events",
                        to="conversations.conversation",
                    ),
                ),
                (
                    "organisation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "sender",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="outsideevent_scope",
                    ),
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND conversation_id = ANY ((SELECT scope_conversations())::uuid[])",
                        command="SELECT",
                        name="outsideevent_shared",
                    ),
                ],
            },
        ),
        migrations.RunSQL([LEASES, STEPS, CLEAN_JSON, VIEWS]),
    ]
