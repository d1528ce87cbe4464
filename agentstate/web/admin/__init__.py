"""An admin's pages: the audit record, runs, members, queues and retention."""
