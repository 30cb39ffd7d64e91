"""Running the encoders on media as they arrive, and caching the embeddings."""
