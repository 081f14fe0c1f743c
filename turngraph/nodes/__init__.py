"""The nine nodes, one to a file, and what they share."""
