"""Running the talker for many answers at once."""
