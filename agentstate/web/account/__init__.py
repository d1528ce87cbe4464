"""A member's own pages: signing in, passwords, API keys, memory and their data."""
