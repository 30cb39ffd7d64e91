"""From the resource and what is observed to what should exist and be said. Pure."""
