"""`omnipipe talk`: a live call from the terminal."""
