"""What every route shares of HTTP: keys, limits, errors and streaming."""
