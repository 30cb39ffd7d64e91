"""LoRA adapters: reading PEFT's files, and keeping the engine's adapters equal to a list."""
