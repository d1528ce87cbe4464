"""Erasure, retention and a person's download. They must know what is running."""
