"""The thinker's process: its ports, its health, and each request's connection."""
