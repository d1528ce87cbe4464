"""Reads a file's text, for an attachment and for a document alike. Start at `files.py`."""
