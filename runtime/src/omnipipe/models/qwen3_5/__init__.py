"""Qwen3.5, dense and MoE: Qwen3-VL's vision, linear attention, and tool calls written as tags."""
