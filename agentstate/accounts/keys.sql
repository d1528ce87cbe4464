-- With `acting_for`, the member's columns are that user's, or NULL if there is no such user.
CREATE FUNCTION key_holder(key_digest text, acting_for text) RETURNS TABLE (
    id bigint, username varchar, is_active boolean, organisation_id bigint, role varchar,
    legal_hold boolean, memory_paused boolean, scopes varchar[], is_service boolean, max_requests int
) LANGUAGE plpgsql AS $$ BEGIN
    PERFORM set_config('agentstate.organisation', '*', true), set_config('agentstate.member', '', true);
    RETURN QUERY SELECT m.id, m.username, m.is_active, m.organisation_id, m.role, m.legal_hold,
        m.memory_paused, k.scopes, k.is_service AND holder.role = 'admin', o.max_requests
    FROM accounts_apikey k
    JOIN accounts_member holder ON holder.id = k.owner_id AND holder.is_active
    JOIN accounts_organisation o ON o.id = k.organisation_id
    LEFT JOIN accounts_member m ON m.organisation_id = o.id AND m.is_active AND m.id = CASE acting_for
        WHEN '' THEN holder.id
        ELSE coalesce(
            (SELECT named.id FROM accounts_member named WHERE named.username = acting_for),
            (SELECT named.id FROM accounts_member named
            WHERE named.organisation_id = o.id AND lower(named.username) = lower(acting_for))
        ) END
    WHERE k.digest = key_digest AND k.revoked_at IS NULL
        AND coalesce(k.expires_at > agentstate_now(), true);
END $$;
