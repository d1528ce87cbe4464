"""Sample agents over sample tables, for `agentstate up --demo`."""
