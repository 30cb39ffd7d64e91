"""The bounds on what waiting requests may hold: queue slots, scratch space and memory."""
