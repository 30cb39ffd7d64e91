"""What the routes share in reading a request and writing a reply."""
