"""Finding, checking and loading a checkpoint's tensors."""
