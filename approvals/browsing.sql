-- The value at a path in a request's arguments, to compare and sort by. Text that is a number
-- becomes that number, since a Decimal is stored as text. With no such value it gives `missing`.
CREATE FUNCTION argument_at(arguments json, path text[], missing jsonb) RETURNS jsonb
IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$ DECLARE
    value jsonb := CASE WHEN strpos(arguments::text, '\u') = 0 THEN arguments::jsonb
        ELSE clean_json(arguments) END #> path;
BEGIN
    RETURN CASE
        WHEN value #>> '{}' ~ '^-?(0|[1-9][0-9]*)(\.[0-9]+)?$' AND length(value #>> '{}') < 80
        THEN to_jsonb(trim_scale((value #>> '{}')::numeric))
        ELSE coalesce(nullif(value, 'null'), missing)
    END;
END $$;
