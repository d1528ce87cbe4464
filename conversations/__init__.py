"""Conversations as trees of immutable checkpoints."""
