"""The `omnipipe` command."""
