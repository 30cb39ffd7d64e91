"""`POST /v1/responses`: chat in OpenAI's newer format. Nothing is stored between requests."""
