"""From what a request names to the bytes of each medium."""
