"""Qwen3-VL, dense and MoE: Qwen3-Omni's vision, with the times of a video written as text."""
