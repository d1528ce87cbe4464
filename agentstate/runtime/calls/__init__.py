"""One tool call: the gates before it, its row in the ledger, and its invocation."""
