"""Vision encoders that take square tiles of one size."""
