"""Vision encoders that take a picture at its own size, as a grid of merged patches."""
