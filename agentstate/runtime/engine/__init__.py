"""What takes a run from its message to its answer. Start at loop.py."""
