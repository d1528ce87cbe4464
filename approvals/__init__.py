"""Queues of actions that wait for a person. They work with no run and no conversation."""
