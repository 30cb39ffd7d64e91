"""Answers that satisfy a JSON Schema, through llguidance. Both engines share all of it."""
