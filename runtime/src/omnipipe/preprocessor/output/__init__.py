"""From a thinker's tokens and arrays to text, tool calls and audio files."""
