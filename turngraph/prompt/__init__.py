"""The system prompt and its sources."""
