"""Live calls on `/v1/realtime`: OpenAI's Realtime API over a WebSocket."""
