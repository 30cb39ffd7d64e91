"""What the families' towers and language models share: the parts, and loading them."""
