-- Stores one entry and returns the numbers of its parts. It returns "stale" if the entry builds
-- on one that is gone, and NULL if the thread must first be made or thawed, or its chat must branch.
-- A hosted graph's entry also brings the state's version, and the snapshot that it may need.
CREATE FUNCTION extend_thread(conversation uuid, run uuid, version text, entry jsonb)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    thread record;
    earlier record;
    item jsonb;
    numbers int[] := '{}';
    part int;
    shown bigint;
    is_head boolean := entry -> 'is_head';
    said jsonb := entry -> 'said';
    branch bigint := entry -> 'branch';
    place int := entry -> 'position';
BEGIN
    SELECT * INTO thread FROM conversations_thread WHERE conversation_id = conversation;
    IF NOT FOUND THEN
        RETURN CASE WHEN entry -> 'uses' <> '[]' THEN '"stale"'::jsonb END;
    END IF;
    IF is_head THEN
        SELECT * INTO earlier FROM conversations_threadentry e WHERE thread_id = thread.id
            AND namespace = entry ->> 'namespace' AND key = entry ->> 'parent' AND e.is_head;
        IF NOT FOUND AND entry -> 'uses' <> '[]' THEN
            RETURN '"stale"';
        END IF;
        branch := coalesce(branch, earlier.branch_id, thread.branch_id);
        place := coalesce(place, earlier.position, thread.position);
        SELECT * INTO earlier FROM conversations_threadentry e WHERE thread_id = thread.id
            AND namespace = entry ->> 'namespace' AND key = entry ->> 'key' AND e.is_head;
        IF FOUND THEN  -- It is sent again, so the chat has its messages.
            SELECT '[]', earlier.branch_id, earlier.position INTO said, branch, place;
        ELSIF run IS NULL AND said <> '[]' AND EXISTS (
            SELECT FROM conversations_checkpoint WHERE branch_id = branch AND position = place + 1
        ) THEN
            RETURN NULL;
        END IF;
    END IF;

    FOR item IN SELECT jsonb_array_elements(entry -> 'parts') LOOP
        SELECT number INTO part FROM conversations_threadpart
        WHERE thread_id = thread.id AND digest = (item ->> 'digest')::uuid;
        IF NOT FOUND THEN
            IF (item -> 'listed')::boolean THEN
                SELECT greatest(max(number), 0) + 1 INTO part
                FROM conversations_threadpart WHERE thread_id = thread.id;
            ELSE
                SELECT least(min(number), 0) - 1 INTO part
                FROM conversations_threadpart WHERE thread_id = thread.id;
            END IF;
            INSERT INTO conversations_threadpart (
                organisation_id, owner_id, thread_id, number, digest, content
            ) VALUES (
                thread.organisation_id, thread.owner_id, thread.id, part,
                (item ->> 'digest')::uuid, decode(item ->> 'hex', 'hex')
            );
        END IF;
        numbers := numbers || part;
    END LOOP;

    FOR item IN SELECT jsonb_array_elements(said) WHERE is_head LOOP
        place := place + 1;
        shown := add_checkpoint(thread.organisation_id, thread.owner_id, conversation, branch, run, ROW(
            place, coalesce((entry -> 'state_version')::int, 1), item ->> 'payload',
            CASE place % 100 WHEN 0 THEN coalesce(entry ->> 'snapshot', '{"snapshot":{}}') END,
            item ->> 'terms', version, NULL, run IS NULL, NULL
        ));
        UPDATE conversations_threadpart SET checkpoint_id = shown, cut_at = (item -> 'at')::int,
            content = overlay(content PLACING '' FROM (item -> 'at')::int + 1 FOR (item -> 'length')::int)
        WHERE thread_id = thread.id AND number = numbers[(item -> 'part')::int + 1]
            AND checkpoint_id IS NULL;
    END LOOP;
    IF shown IS NOT NULL AND run IS NULL THEN
        UPDATE conversations_thread SET branch_id = branch, position = place WHERE id = thread.id;
        UPDATE conversations_conversation
        SET updated_at = agentstate_now(), used_at = agentstate_now(), current_branch_id = branch,
            title = CASE title WHEN '' THEN coalesce(entry ->> 'title', '') ELSE title END,
            title_terms = CASE title WHEN '' THEN coalesce(entry ->> 'title_terms', '') ELSE title_terms END
        WHERE id = conversation AND (title = '' OR updated_at < agentstate_now() - interval '10s');
    END IF;

    IF is_head THEN
        IF earlier.id IS NOT NULL THEN
            DELETE FROM conversations_threadentry WHERE id = earlier.id;
        END IF;
    END IF;
    INSERT INTO conversations_threadentry (
        organisation_id, owner_id, thread_id, is_head, namespace, key, parent, run,
        uses, added, body, branch_id, position
    ) VALUES (
        thread.organisation_id, thread.owner_id, thread.id, is_head,
        entry ->> 'namespace', entry ->> 'key', entry ->> 'parent', entry ->> 'run',
        translate(entry ->> 'uses', '[]', '{}')::int[], numbers, (entry ->> 'body')::json,
        CASE WHEN is_head THEN branch END, CASE WHEN is_head THEN place END
    );
    RETURN to_jsonb(numbers);
END $$;

-- For an outside program: the scope, the conversation's lock and all its entries in one statement.
CREATE FUNCTION extend_threads(organisation bigint, conversation uuid, entries jsonb)
RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    is_warm boolean;
BEGIN
    PERFORM set_scope(organisation);
    SELECT cold_file = '' INTO is_warm FROM conversations_conversation
    WHERE id = conversation FOR NO KEY UPDATE;
    RETURN coalesce(json_agg(
        CASE WHEN is_warm IS NOT false THEN extend_thread(conversation, NULL, '', entry) END
    ), '[]') FROM jsonb_array_elements(entries) entry;
END $$;
