-- How many of an organisation's runs a worker holds now.
CREATE FUNCTION running_in(organisation bigint) RETURNS bigint STABLE LANGUAGE plpgsql AS $$ BEGIN
    RETURN count(*) FILTER (WHERE due_at + interval '0s' > agentstate_now())  -- Not by run_due.
    FROM runtime_run WHERE organisation_id = organisation AND claimed_at IS NOT NULL;
END $$;
