"""Gemma 3: square views of an image, whose rows attend to each other in both directions."""
