"""What tests and benchmarks share: tiny checkpoints, sample media and running tiers."""
