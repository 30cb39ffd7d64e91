"""The `transformers` engine, which runs in the thinker's own process."""
