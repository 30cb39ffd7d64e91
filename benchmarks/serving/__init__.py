"""End-to-end measurements, through the OpenAI API of running servers."""
