"""The turngraph command."""
