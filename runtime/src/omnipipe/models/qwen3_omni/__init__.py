"""Qwen3-Omni: images, video and audio, with deepstack and three-axis positions."""
