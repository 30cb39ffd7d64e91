"""The GPU tier: encoders, the embedding cache, and an engine into which their embeddings are injected."""
