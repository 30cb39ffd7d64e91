"""A thinker's GPU memory: estimated without torch, and reserved by the same figures."""
