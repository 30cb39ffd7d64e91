"""A module for each family, named as its folder is, whose SUBJECTS are its tiny checkpoints."""
