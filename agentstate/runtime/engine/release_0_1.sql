-- An upgrade replaces the processes one by one, so workers of release 0.1 run for a while on the new
-- schema. These pass their calls on to steps.sql. Nothing of today's code calls them.

CREATE FUNCTION append_step(bigint, uuid, int, int, text, int, json, json, text, bigint, bigint)
RETURNS TABLE (checkpoint bigint, must_pause boolean) LANGUAGE sql AS $$
    SELECT checkpoint, must_pause
    FROM append_step($1, $2, $3, ROW($4, $6, $7::text, $8::text, $9, $5, NULL, false, NULL), $10, $11)
$$;

CREATE FUNCTION enter_call(
    bigint, uuid, int, int, text, int, json, json, text, bigint, bigint,
    uuid, bigint, bigint, uuid, text, text, json, text
) RETURNS TABLE (checkpoint bigint, started timestamptz) LANGUAGE sql AS $$
    SELECT * FROM enter_call(
        $1, $2, $3, ROW($4, $6, $7::text, $8::text, $9, $5, NULL, false, NULL), $10, $11,
        ROW($15, $12, $16, $17, $18, $19)
    )
$$;

CREATE FUNCTION close_call(bigint, uuid, int, int, text, int, json, json, text, uuid, uuid, text, jsonb)
RETURNS SETOF boolean LANGUAGE sql AS $$
    SELECT close_call($1, $2, $3, ROW($4, $6, $7::text, $8::text, $9, $5, NULL, false, NULL), $10, $11, $13)
$$;
