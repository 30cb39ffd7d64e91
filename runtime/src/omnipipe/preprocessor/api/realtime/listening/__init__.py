"""From the caller's stream of audio to turns."""
