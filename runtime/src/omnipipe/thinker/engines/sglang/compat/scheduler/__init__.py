"""What runs in SGLang's scheduler processes. `process` is their entry point."""
