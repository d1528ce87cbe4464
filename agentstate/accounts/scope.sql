-- NULL stands for every organisation. With no scope it returns 0, which no row has.
CREATE FUNCTION scope_organisation() RETURNS bigint
STABLE PARALLEL SAFE LANGUAGE plpgsql AS $$ BEGIN
    -- An analyst's role carries its organisation in its name, and cannot choose another. These
    -- two functions are named in full, so that its search_path cannot put others in their place.
    IF pg_catalog.starts_with(current_user, 'agentstate_analyst_') THEN
        RETURN pg_catalog.split_part(current_user, '_', 3);
    END IF;
    RETURN nullif(coalesce(nullif(current_setting('agentstate.organisation', true), ''), '0'), '*');
END $$;

-- NULL stands for every member.
CREATE FUNCTION scope_member() RETURNS bigint STABLE PARALLEL SAFE LANGUAGE plpgsql AS $$ BEGIN
    RETURN nullif(current_setting('agentstate.member', true), '');
END $$;

CREATE FUNCTION scope_groups() RETURNS int[] STABLE PARALLEL SAFE LANGUAGE plpgsql AS $$ BEGIN
    RETURN ARRAY(SELECT group_id FROM accounts_member_groups WHERE member_id = scope_member());
END $$;

-- The organisation's scope, until the transaction ends.
CREATE FUNCTION set_scope(organisation bigint) RETURNS text
RETURN set_config('agentstate.organisation', organisation::text, true)
    || set_config('agentstate.member', '', true);
