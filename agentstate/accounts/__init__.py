"""Organisations, members, API keys, and the scope that row-level security reads."""
