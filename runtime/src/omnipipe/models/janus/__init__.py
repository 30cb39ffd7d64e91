"""Janus-Pro, for understanding: one padded square for an image. It generates no images here."""
