"""LLaVA 1.5, NeXT, OneVision and NeXT-Video: CLIP or SigLIP, into a Llama, Mistral or Qwen2."""
