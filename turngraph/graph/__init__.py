"""Wiring, embedding in a parent graph, and the calls that act on a thread."""
