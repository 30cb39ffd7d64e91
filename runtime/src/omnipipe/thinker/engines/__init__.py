"""What runs the language model. Each engine is imported only when it is chosen."""
