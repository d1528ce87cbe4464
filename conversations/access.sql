-- The conversations that are shared with the scope's member.
CREATE FUNCTION scope_conversations() RETURNS uuid[]
STABLE PARALLEL SAFE LANGUAGE plpgsql AS $$ BEGIN
    IF scope_member() IS NULL THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY(
        SELECT content_object_id FROM conversations_membershare
        WHERE user_id = (SELECT scope_member())
        UNION SELECT content_object_id FROM conversations_groupshare
        WHERE group_id = ANY ((SELECT scope_groups())::int[])
    );
END $$;

CREATE FUNCTION scope_branches() RETURNS bigint[] STABLE PARALLEL SAFE LANGUAGE plpgsql AS $$ BEGIN
    IF scope_member() IS NULL THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY(
        SELECT id FROM conversations_branch
        WHERE conversation_id = ANY ((SELECT scope_conversations())::uuid[])
    );
END $$;
