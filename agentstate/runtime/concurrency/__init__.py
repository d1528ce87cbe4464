"""Threads, event loops and timeouts for running an engineer's code."""
