"""What several tiny checkpoints are made from."""
