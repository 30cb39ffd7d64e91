"""Constrained answers (JSON Schema, regex, choice, EBNF), through llguidance, for both engines."""
