-- The queues in which the scope's member may review.
CREATE FUNCTION scope_queues() RETURNS bigint[] STABLE PARALLEL SAFE LANGUAGE plpgsql AS $$ BEGIN
    RETURN ARRAY(
        SELECT content_object_id FROM approvals_membergrant WHERE user_id = (SELECT scope_member())
        UNION SELECT content_object_id FROM approvals_groupgrant
        WHERE group_id = ANY ((SELECT scope_groups())::int[])
    );
END $$;
