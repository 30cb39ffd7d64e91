"""The OpenAI HTTP API: requests in, replies out."""
