"""MOSS-VL: images and video, read by cross-attention. Only SGLang has its language model."""
