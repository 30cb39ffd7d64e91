"""Gemma 4: pictures at their own aspect, sound in clips of 30 s, and tools in its own syntax."""
