"""What runs in the thinker's process: it starts SGLang and sends it requests."""
