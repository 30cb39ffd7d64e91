"""Gemma 3: square views of an image, whose embeddings attend to each other in both directions."""
