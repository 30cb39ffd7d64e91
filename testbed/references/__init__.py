"""Each model family's reference implementation, and the conversations that it is given."""
