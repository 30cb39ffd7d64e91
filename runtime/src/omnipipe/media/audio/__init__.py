"""Probing and decoding audio."""
