"""A page for trying the model in a browser. It uses only the public API."""
