"""Qwen3-Omni's talker, which turns an answer's tokens into speech."""
