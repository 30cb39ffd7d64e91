"""What a serving process has in either tier: load, probes, logs and an orderly end."""
