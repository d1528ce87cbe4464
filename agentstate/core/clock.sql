-- The one clock for leases and deadlines. Tests replace it to move time.
CREATE FUNCTION agentstate_now() RETURNS timestamptz STABLE PARALLEL SAFE
RETURN statement_timestamp();
