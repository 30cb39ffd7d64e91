"""The thin layer that talks to the API server and to pods."""
