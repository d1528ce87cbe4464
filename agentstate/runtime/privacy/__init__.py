"""Erasure, retention and a person's download. They are here because they must check for runs."""
