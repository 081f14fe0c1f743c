"""Recorded conversations, run again through the graph."""
