"""Chat models, token counts, error kinds and cache marks."""
