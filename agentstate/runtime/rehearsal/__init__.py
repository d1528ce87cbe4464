"""Runs a candidate agent against recorded turns, and reports what it would do otherwise."""
