"""DeepSeek-VL2: a global view and a grid of tiles through SigLIP, into a mixture of experts."""
