"""SmolVLM and SmolVLM2: square tiles through SigLIP, into a Llama."""
