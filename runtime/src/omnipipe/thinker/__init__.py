"""The GPU tier: it encodes media, injects the embeddings into an engine, and runs the talker."""
