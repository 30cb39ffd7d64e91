"""The processes that parse large bodies, probe and decode."""
