"""The side of SGLang's scheduler processes. `process` has their entry point."""
