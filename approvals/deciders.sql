-- The groups of any of these members. 0 stands for the admins.
CREATE FUNCTION groups_of(members bigint[]) RETURNS bigint[]
STABLE PARALLEL SAFE LANGUAGE plpgsql AS $$ BEGIN
    RETURN ARRAY(
        SELECT group_id FROM accounts_member_groups WHERE member_id = ANY (members)
        UNION SELECT 0 FROM accounts_member WHERE id = ANY (members) AND role = 'admin'
    );
END $$;

-- The queues in which any of these members may review.
CREATE FUNCTION queues_of(members bigint[]) RETURNS bigint[]
STABLE PARALLEL SAFE LANGUAGE plpgsql AS $$ BEGIN
    RETURN ARRAY(
        SELECT content_object_id FROM approvals_membergrant WHERE user_id = ANY (members)
        UNION SELECT content_object_id FROM approvals_groupgrant
        WHERE group_id = ANY ((SELECT groups_of(members))::bigint[])
    );
END $$;

-- The members whose deputy the scope's member is now.
CREATE FUNCTION scope_principals() RETURNS bigint[] STABLE PARALLEL SAFE LANGUAGE plpgsql AS $$ BEGIN
    RETURN ARRAY(
        SELECT principal_id FROM approvals_deputy WHERE deputy_id = (SELECT scope_member())
            AND starts_at <= agentstate_now() AND agentstate_now() < ends_at
    );
END $$;
