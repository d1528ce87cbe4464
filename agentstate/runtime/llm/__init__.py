"""Asking a language model: prompts, compaction and providers."""
