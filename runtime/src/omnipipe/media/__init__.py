"""Bytes to pixels and samples. Knows no model."""
