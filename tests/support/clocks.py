def moved_by(span):
    """The SQL that puts the database's clock this far ahead of the real one."""
    return (
        "CREATE OR REPLACE FUNCTION agentstate_now() RETURNS timestamptz STABLE PARALLEL SAFE"
        f" RETURN statement_timestamp() + interval '{span.total_seconds()} seconds'"
    )
