import pgtrigger.compiler
import pgtrigger.migrations
from django.db import migrations, models

PHASES_SO_FAR = """
SELECT set_config('agentstate.organisation', '*', true);
UPDATE runtime_run SET phase = CASE
    WHEN finished_at IS NOT NULL THEN status
    WHEN started_at IS NULL THEN 'behind_another'
    WHEN claimed_at IS NOT NULL THEN 'held_by_worker'
    WHEN awaits_children THEN 'awaiting_sub_agents'
    WHEN status = 'queued' THEN 'ready'
    WHEN status = 'running' THEN 'held_by_program'
    WHEN status = 'needs_attention' THEN status
    WHEN detail = 'Paused by an admin.' THEN 'paused'
    WHEN detail = 'Sleeping.' THEN 'sleeping'
    WHEN detail = 'Waiting for an answer to its question.' THEN 'awaiting_answer'
    WHEN detail = 'Waiting for its program to call again.' THEN 'awaiting_program'
    WHEN starts_with(detail, 'Waiting for the event ') THEN 'awaiting_event'
    WHEN starts_with(detail, 'Waiting for a worker ') THEN 'awaiting_deploy'
    WHEN due_at IS NOT NULL THEN 'awaiting_retry'
    ELSE 'awaiting_decision'
END;
SET CONSTRAINTS ALL IMMEDIATE;
"""
CLAIM = """
DROP FUNCTION claim;
CREATE FUNCTION claim(run uuid, lease interval, default_limit int, capacity int) RETURNS TABLE (
    organisation bigint, conversation uuid, held_epoch int,
    follows_crash boolean, is_crowded boolean, was_ready boolean
) LANGUAGE plpgsql AS $$
DECLARE
    due record;
    places int;
    taken bigint;
    theirs bigint;
    room bigint;
BEGIN
    PERFORM set_config('agentstate.organisation', '*', true), set_config('agentstate.member', '', true);
    SELECT organisation_id, conversation_id, sender_id, phase INTO due
    FROM runtime_run WHERE id = run AND due_at <= agentstate_now() FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    PERFORM pg_advisory_xact_lock(3, due.organisation_id::int);
    SELECT least(coalesce(max_runs, default_limit), capacity) INTO places
    FROM accounts_organisation WHERE id = due.organisation_id;
    SELECT coalesce(sum(held), 0), coalesce(sum(held) FILTER (WHERE sender_id = due.sender_id), 0)
    INTO taken, theirs FROM running_by_member(due.organisation_id);
    room := room_for_member(places, taken, theirs);
    SELECT due.organisation_id, due.conversation_id, due.phase = 'held_by_worker', room = 1, due.phase = 'ready'
    INTO organisation, conversation, follows_crash, is_crowded, was_ready;
    IF room > 0 THEN
        UPDATE runtime_run SET phase = 'held_by_worker', status = 'running', detail = '',
            epoch = epoch + 1, crashes = crashes + follows_crash::int,
            worked = worked + coalesce(greatest(due_at - lease - claimed_at, '0s'), '0s'),
            claimed_at = agentstate_now(), due_at = agentstate_now() + lease
        WHERE id = run RETURNING epoch INTO held_epoch;
    ELSE
        UPDATE runtime_run SET detail = CASE WHEN theirs > 0 AND taken < places
            THEN 'Waiting its turn: its sender has many other runs at work.'
            ELSE 'Waiting its turn: as many runs are at work as there is room for.' END
        WHERE id = run AND was_ready AND detail = '';
    END IF;
    RETURN NEXT;
END $$;
"""


class Migration(migrations.Migration):
    dependencies = [
        ("runtime", "0012_one_way_through_the_gates"),
    ]

    operations = [
        pgtrigger.migrations.RemoveTrigger(
            model_name="run",
            name="kind_for_release_0_1",
        ),
        migrations.AddField(
            model_name="run",
            name="phase",
            field=models.CharField(
                choices=[
                    ("behind_another", "Behind Another"),
                    ("ready", "Ready"),
                    ("held_by_worker", "Held By Worker"),
                    ("held_by_program", "Held By Program"),
                    ("awaiting_decision", "Awaiting Decision"),
                    ("awaiting_answer", "Awaiting Answer"),
                    ("awaiting_event", "Awaiting Event"),
                    ("sleeping", "Sleeping"),
                    ("awaiting_retry", "Awaiting Retry"),
                    ("awaiting_deploy", "Awaiting Deploy"),
                    ("awaiting_program", "Awaiting Program"),
                    ("awaiting_sub_agents", "Awaiting Sub Agents"),
                    ("paused", "Paused"),
                    ("needs_attention", "Needs Attention"),
                    ("completed", "Completed"),
                    ("failed", "Failed"),
                    ("cancelled", "Cancelled"),
                ],
                default="behind_another",
                max_length=20,
            ),
        ),
        migrations.RunSQL([PHASES_SO_FAR, CLAIM]),
        migrations.RemoveField(
            model_name="run",
            name="awaits_children",
        ),
        migrations.RemoveField(
            model_name="run",
            name="backing_off",
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="run",
            trigger=pgtrigger.compiler.Trigger(
                name="transitions",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="\n            IF concat_ws(' ', OLD.phase, NEW.phase) NOT IN ('awaiting_answer awaiting_sub_agents', 'awaiting_answer cancelled', 'awaiting_answer failed', 'awaiting_answer needs_attention', 'awaiting_answer paused', 'awaiting_answer ready', 'awaiting_decision awaiting_decision', 'awaiting_decision awaiting_program', 'awaiting_decision awaiting_sub_agents', 'awaiting_decision cancelled', 'awaiting_decision completed', 'awaiting_decision failed', 'awaiting_decision held_by_program', 'awaiting_decision needs_attention', 'awaiting_decision paused', 'awaiting_decision ready', 'awaiting_deploy awaiting_sub_agents', 'awaiting_deploy cancelled', 'awaiting_deploy failed', 'awaiting_deploy held_by_worker', 'awaiting_deploy needs_attention', 'awaiting_deploy paused', 'awaiting_deploy ready', 'awaiting_event awaiting_sub_agents', 'awaiting_event cancelled', 'awaiting_event failed', 'awaiting_event held_by_worker', 'awaiting_event needs_attention', 'awaiting_event paused', 'awaiting_event ready', 'awaiting_program awaiting_decision', 'awaiting_program awaiting_program', 'awaiting_program cancelled', 'awaiting_program completed', 'awaiting_program held_by_program', 'awaiting_program needs_attention', 'awaiting_program paused', 'awaiting_program ready', 'awaiting_retry awaiting_decision', 'awaiting_retry awaiting_program', 'awaiting_retry awaiting_sub_agents', 'awaiting_retry cancelled', 'awaiting_retry completed', 'awaiting_retry failed', 'awaiting_retry held_by_program', 'awaiting_retry held_by_worker', 'awaiting_retry needs_attention', 'awaiting_retry paused', 'awaiting_retry ready', 'awaiting_sub_agents awaiting_sub_agents', 'awaiting_sub_agents cancelled', 'awaiting_sub_agents failed', 'awaiting_sub_agents needs_attention', 'awaiting_sub_agents paused', 'awaiting_sub_agents ready', 'behind_another cancelled', 'behind_another ready', 'cancelled ready', 'failed ready', 'held_by_program awaiting_program', 'held_by_program cancelled', 'held_by_program completed', 'held_by_program held_by_worker', 'held_by_program needs_attention', 'held_by_program ready', 'held_by_worker awaiting_answer', 'held_by_worker awaiting_decision', 'held_by_worker awaiting_deploy', 'held_by_worker awaiting_event', 'held_by_worker awaiting_program', 'held_by_worker awaiting_retry', 'held_by_worker awaiting_sub_agents', 'held_by_worker cancelled', 'held_by_worker completed', 'held_by_worker failed', 'held_by_worker held_by_program', 'held_by_worker held_by_worker', 'held_by_worker needs_attention', 'held_by_worker paused', 'held_by_worker ready', 'held_by_worker sleeping', 'needs_attention awaiting_decision', 'needs_attention awaiting_program', 'needs_attention awaiting_sub_agents', 'needs_attention cancelled', 'needs_attention completed', 'needs_attention failed', 'needs_attention held_by_program', 'needs_attention needs_attention', 'needs_attention ready', 'paused awaiting_decision', 'paused awaiting_program', 'paused awaiting_sub_agents', 'paused cancelled', 'paused completed', 'paused failed', 'paused held_by_program', 'paused needs_attention', 'paused paused', 'paused ready', 'ready awaiting_decision', 'ready awaiting_program', 'ready awaiting_sub_agents', 'ready cancelled', 'ready completed', 'ready failed', 'ready held_by_program', 'ready held_by_worker', 'ready needs_attention', 'ready paused', 'ready ready', 'sleeping awaiting_sub_agents', 'sleeping cancelled', 'sleeping failed', 'sleeping held_by_worker', 'sleeping needs_attention', 'sleeping paused', 'sleeping ready') THEN\n                RAISE EXCEPTION 'A run cannot go from % to %.', OLD.phase, NEW.phase;\n            END IF;\n            IF concat_ws(' ', NEW.phase, NEW.status) NOT IN ('awaiting_answer waiting', 'awaiting_decision waiting', 'awaiting_deploy waiting', 'awaiting_event waiting', 'awaiting_program waiting', 'awaiting_retry waiting', 'behind_another queued', 'cancelled cancelled', 'completed completed', 'failed failed', 'held_by_program running', 'held_by_worker running', 'needs_attention needs_attention', 'paused waiting', 'ready queued', 'sleeping waiting')\n                AND NEW.phase <> 'awaiting_sub_agents' THEN\n                RAISE EXCEPTION 'A run that is % cannot show as %.', NEW.phase, NEW.status;\n            END IF;\n            RETURN NEW;\n        ",
                    hash="16b370172f2f7409644d3042813247a6ff81315d",
                    operation='UPDATE OF "phase", "status"',
                    pgid="pgtrigger_transitions_e9f1f",
                    table="runtime_run",
                    when="BEFORE",
                ),
            ),
        ),
    ]
