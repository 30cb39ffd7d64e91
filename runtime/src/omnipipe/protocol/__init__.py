"""What the tiers and the operator agree on. Imports no other part of omnipipe."""
