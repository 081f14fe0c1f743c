"""Checkpoints, stored results, the steering inbox and full-text search."""
