"""A reviewer's pages: the inbox, and one approval request."""
