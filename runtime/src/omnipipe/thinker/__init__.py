"""The GPU tier: towers, the embedding cache, and an engine into which their rows are injected."""
