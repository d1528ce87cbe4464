CREATE FUNCTION running_by_member(organisation bigint)
RETURNS TABLE (sender_id bigint, held bigint) STABLE LANGUAGE plpgsql AS $$ BEGIN
    RETURN QUERY SELECT r.sender_id, count(*) FILTER (WHERE due_at + interval '0s' > agentstate_now())
    FROM runtime_run r WHERE organisation_id = organisation AND claimed_at IS NOT NULL GROUP BY 1;
END $$;

-- How many more runs a member may begin. The last tenth of the places is kept for members who hold
-- few, since no run is cut short to make room.
CREATE FUNCTION room_for_member(places int, taken bigint, held bigint) RETURNS bigint IMMUTABLE
RETURN greatest(
    places - taken - (places + 5) / 10,
    least(places - taken, ((places + 5) / 10 + 3) / 4 - held)
);

-- Takes a due run, and counts its epoch up. It returns no row if the run is not due, and a NULL
-- epoch if there is no room for it. `capacity` is NULL if that of the workers is not known.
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

-- Takes the locks in the order that everyone does. It returns no row if the lease is lost.
CREATE FUNCTION fence(organisation bigint, run uuid, held_epoch int, conversation uuid)
RETURNS TABLE (must_stop boolean, must_pause boolean) LANGUAGE plpgsql AS $$ BEGIN
    PERFORM set_scope(organisation);
    SET LOCAL idle_in_transaction_session_timeout = '5s';
    PERFORM FROM conversations_conversation WHERE id = conversation FOR NO KEY UPDATE;
    RETURN QUERY SELECT stop_requested, paused FROM runtime_run
    WHERE id = run AND epoch = held_epoch FOR NO KEY UPDATE;
END $$;

-- One statement, for a worker and for its keeper. It returns the leases that are still held.
CREATE FUNCTION renew_leases(runs uuid[], epochs int[], lease interval)
RETURNS TABLE (run uuid, held_epoch int, must_pause boolean) LANGUAGE plpgsql AS $$ BEGIN
    PERFORM set_config('agentstate.organisation', '*', true), set_config('agentstate.member', '', true);
    RETURN QUERY WITH ours AS (
        SELECT id, epoch, paused FROM runtime_run
        WHERE (id, epoch) IN (SELECT * FROM unnest(runs, epochs))
    ), renewed AS (
        UPDATE runtime_run SET due_at = agentstate_now() + lease WHERE id IN (
            SELECT id FROM runtime_run WHERE (id, epoch) IN (SELECT id, epoch FROM ours)
            FOR NO KEY UPDATE SKIP LOCKED  -- One stuck run must not cost the others their leases.
        )
    )
    SELECT * FROM ours;
END $$;
