"""One small builder for each kind of child. Pure."""
