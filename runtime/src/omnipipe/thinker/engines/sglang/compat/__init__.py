"""All that depends on SGLang's internals. A contract test guards each symbol that it uses."""
