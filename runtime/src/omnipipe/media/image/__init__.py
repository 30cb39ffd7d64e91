"""Probing and decoding images."""
