"""Agents, tools and runs: the step loop, leases, the tool ledger and the model's context."""
